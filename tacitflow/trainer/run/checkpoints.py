"""A checkpoint: weights, optimizer state and a few counters. All else about a step follows from the config."""

from dataclasses import asdict, dataclass, field, replace

from torch import Tensor

from tacitflow import storage
from tacitflow.formats.tensor_files import decode_tensors
from tacitflow.models.weights import Weights
from tacitflow.utils.errors import InputError


@dataclass
class RunState:
    step: int = 0  # how many are done
    train_set: int = -1  # the one that the optimizer's state belongs to
    train_pairs: int = 0  # and its size
    validation_due: bool = False  # before the next step
    first_score: float | None = None
    best_score: float | None = None
    best_step: int | None = None
    bad_steps: int = 0  # in a row
    pairs_tried: int = 0
    pairs_skipped: int = 0
    seconds: float = 0.0  # spent so far; counted only with train.minutes
    loss_scale: float | None = None  # in fp16


@dataclass(frozen=True)
class Checkpoint:
    weights: Weights
    optimizer: dict[str, Tensor]
    state: RunState
    average: dict[str, Tensor] = field(default_factory=dict)  # of the weights, with train.ema
    objects: dict[str, Tensor] = field(default_factory=dict)  # the cache of key objects

    @property
    def result(self) -> Weights:
        """The weights that are handed out."""
        return replace(self.weights, tensors=self.average or self.weights.tensors)

    def encode(self) -> bytes:
        parts = {"optimizer.": self.optimizer, "average.": self.average, "objects.": self.objects}
        more = {prefix + key: value for prefix, part in parts.items() for key, value in part.items()}
        return self.weights.encode(more, run=asdict(self.state), checksum=True)


def read_checkpoint(url: str) -> Checkpoint:
    tensors, description = decode_tensors(storage.read(url), url)
    if "run" not in description:
        raise InputError(f"{url} holds weights alone; start from it with -m, or resume from a checkpoint.")
    optimizer, average, objects = (
        {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
        for prefix in ("optimizer.", "average.", "objects.")
    )
    weights = Weights.decoded(tensors, description, url)
    return Checkpoint(weights, optimizer, RunState(**description["run"]), average, objects)
