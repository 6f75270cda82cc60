"""Weights in and out. A weights file names its own architecture; loading one never runs code from it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor, nn

from tacitflow import storage
from tacitflow.config.checking import check_section
from tacitflow.config.migrations import migrated_keys
from tacitflow.config.schema import CLASSICAL, SAM, ModelConfig
from tacitflow.config.section import Shape
from tacitflow.formats.tensor_files import bare_tensors, decode_tensors, encode_tensors, is_ours
from tacitflow.formats.torch_files import is_torch_file, read_state_dict
from tacitflow.models.network import get_model
from tacitflow.models.raft_checkpoints import from_raft, is_raft
from tacitflow.models.upstream import from_upstream, is_upstream
from tacitflow.utils.errors import InputError

BEST = "best.safetensors"
LAST = "last.safetensors"
PREFIX = "model."
SHIPPED = ("builtin-2", "builtin-3", "builtin-4")  # the weights that come with the package, by generation
BUILT_IN = "builtin"  # stands for the last of them
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")  # DataParallel and torch.compile add these, at any depth


@dataclass(frozen=True)
class Weights:
    config: ModelConfig
    tensors: dict[str, Tensor]
    test_shape: tuple[int, int] | None = None  # the size that they were validated at
    source: str = "the weights"
    segmenter: str = SAM  # the kind that made the segments that they were trained with, if they need any
    labelled_sets: tuple[str, ...] = ()  # those whose ground truth they, or weights before them, were trained on

    def encode(self, more_tensors: dict[str, Tensor] | None = None, **more: Any) -> bytes:
        """The content of a weights file. With more in it, such as a checkpoint's state, it still is one."""
        tensors = {PREFIX + name: tensor for name, tensor in self.tensors.items()} | (more_tensors or {})
        description = {"model": self.config.model_dump(mode="json"), "test_shape": self.test_shape, **more}
        description |= {"needs_segments": self.segmenter} if self.config.needs_segments else {}
        description |= {"labelled_sets": self.labelled_sets} if self.labelled_sets else {}
        return encode_tensors(tensors, description)

    @classmethod
    def decoded(cls, tensors: dict[str, Tensor], description: dict[str, Any], source: str) -> "Weights":
        try:
            model = TypeAdapter(dict[str, Any]).validate_python(description.get("model"))
            test_shape: Any = TypeAdapter(Shape | None).validate_python(description.get("test_shape"))
            labelled_sets = TypeAdapter(tuple[str, ...]).validate_python(description.get("labelled_sets", ()))
        except ValidationError as error:
            raise InputError(f"{source} is damaged: its header does not describe a model.") from error
        own = {name.removeprefix(PREFIX): tensor for name, tensor in tensors.items() if name.startswith(PREFIX)}
        segmenter = CLASSICAL if description.get("needs_segments") == CLASSICAL else SAM  # a file names no download
        config = check_section("model", migrated_keys({"model": model}, source)["model"], source)
        return cls(config, own, test_shape, source, segmenter, labelled_sets)

    def build(self) -> nn.Module:
        with torch.random.fork_rng(devices=[]):  # the caller's random numbers are not ours to use up
            model = get_model(self.config)
        self.load_into(model, self.config)
        return model

    def load_into(self, model: nn.Module, config: ModelConfig) -> None:
        """All or nothing, except that the config may add an optional part, which stays untrained, or leave one out."""
        ours, theirs = config.model_dump(exclude={*config.free_keys, *config.optional_parts}), self.config.model_dump()
        if key := next((key for key in ours if ours[key] != theirs.get(key)), None):
            raise InputError(
                f"{self.source} is of another architecture: its model.{key} is {theirs.get(key)}, not {ours[key]}."
            )
        state = model.state_dict()
        switched = tuple(prefix for key, prefix in config.optional_parts.items() if getattr(config, key) != theirs[key])
        tensors = {name: each for name, each in self.tensors.items() if not name.startswith(switched)}
        tensors |= {name: each for name, each in state.items() if name.startswith(switched)}
        wanted, given = ({name: tensor.shape for name, tensor in each.items()} for each in (state, tensors))
        if misfits := [name for name in wanted | given if wanted.get(name) != given.get(name)]:
            raise InputError(
                f"{self.source} does not fit a {config.type} model: the tensor {misfits[0]} "
                f"is missing, unknown or of another shape ({len(misfits)} in all)."
            )
        model.load_state_dict(tensors)


def is_built_in(url: str) -> bool:
    """A file or folder of such a name is `./builtin`, so that none can stand in for the model unasked."""
    return url in (BUILT_IN, *SHIPPED)


def model_name(url: str) -> str:
    """A name that means the same weights in every later release."""
    return SHIPPED[-1] if url == BUILT_IN else url


def weights_file(url: str) -> str:
    """The file that `read_weights` opens."""
    if is_built_in(url):
        url = Path(__file__).with_name(f"{model_name(url)}.safetensors").as_posix()
    if not storage.is_file(url) and storage.exists(url):
        present = [name for name in (BEST, LAST) if storage.is_file(storage.join(url, name))]
        if not present:
            raise InputError(f"{url} is a folder without {BEST}; give a run folder or a weights file.")
        url = storage.join(url, present[0])
    return url


def read_weights(url: str, config: ModelConfig | None = None) -> Weights:
    """A weights file, a checkpoint (ours, UnSAMFlow's or RAFT's), a run folder's best weights, or the built-in ones.

    Given a model's config, it may also be a plain state dict of that model.
    """
    url = weights_file(url)
    content = storage.read(url)
    if is_torch_file(content):
        return _imported(read_state_dict(content, url), url, config)
    if not is_ours(content):
        return _imported(bare_tensors(content, url), url, config)
    return Weights.decoded(*decode_tensors(content, url), url)


def _imported(state: dict[str, Tensor], source: str, config: ModelConfig | None) -> Weights:
    """Another project's state dict names no architecture, so its tensors' names have to tell it."""
    state = {_WRAPPERS.sub("", name): tensor for name, tensor in state.items()}
    with torch.random.fork_rng(devices=[]):
        own = {_WRAPPERS.sub("", name): name for name in get_model(config).state_dict()} if config else {}
    if config and (own.keys() == state.keys() or not (is_raft(state) or is_upstream(state))):
        return Weights(config, {own.get(name, name): tensor for name, tensor in state.items()}, source=source)
    if is_raft(state):
        return Weights(*from_raft(state, source), source=source)
    if is_upstream(state):
        return Weights(*from_upstream(state), source=source)
    raise InputError(
        f"{source} was not written by tacitflow, and its tensors are not named like those of UnSAMFlow, "
        "of the authors' RAFT, or of torchvision's raft_large or raft_small."
    )
