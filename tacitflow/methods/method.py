"""`Method`, the base class of every way of learning, with the hooks that the trainer calls."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from tacitflow.augment.appearance import appearance_draw
from tacitflow.augment.draws import Draw
from tacitflow.augment.views import View
from tacitflow.config.registry import METHODS
from tacitflow.config.schema import MethodConfig, Need
from tacitflow.config.stages import Config
from tacitflow.datasets.loading.batches import Batch, Sample
from tacitflow.datasets.pairs import Pair
from tacitflow.datasets.sets import PairSet
from tacitflow.footage.neighbours import PairContext
from tacitflow.formats.frames import Size
from tacitflow.inference.estimator import both_ways, estimator_of
from tacitflow.inference.evaluate import read_context
from tacitflow.losses.objective import Verdict
from tacitflow.methods.step import FirstPass, Step, Terms
from tacitflow.models.network import Flows
from tacitflow.models.weights import Weights
from tacitflow.utils.errors import InputError


class PairFlows:
    """Call it with a pair, to get the model's forward and backward flow, H x W x 2 each."""

    def __init__(self, weights: Weights, pairs: PairSet, device: torch.device) -> None:
        self.weights, self.pairs, self.estimator = weights, pairs, estimator_of(weights, device)

    def __call__(self, pair: Pair) -> list[np.ndarray]:
        frames = pair.frames()
        return both_ways(self.estimator, *frames, self.context(pair, frames))

    def context(self, pair: Pair, frames: Sequence[np.ndarray]) -> PairContext:
        return read_context(self.estimator.inputs, self.pairs.segments, pair, frames)


class LabelBudget(NamedTuple):
    """For labels that are costly: only a random choice of the pairs gets them, and the stage trains on those."""

    samples: int  # that the stage draws for each label, if it is counted in steps
    time: float  # the share of train.minutes after which labelling stops


class Student(Protocol):
    """The model in training, however it is shared between the ranks. Every rank must make the same calls."""

    @property
    def device(self) -> torch.device:
        """This rank's."""

    def weights(self) -> dict[str, Tensor]:
        """Its whole `state_dict`, to be read and not changed."""

    def copy(self) -> nn.Module:
        """A whole model with those weights, in evaluation mode and without gradients."""


class Method:
    """One is made for each stage, and more for the checks before a run. So anything costly belongs in `start`."""

    exclusive: ClassVar[bool] = False  # in a stage that has it, it makes the first pass, and others add no terms
    keeps: ClassVar[tuple[str, ...]] = ()  # except for these
    channels: ClassVar[int] = 0  # of what `load` gives
    judges: ClassVar[bool] = False  # its labels are better than the model's flow, so they can stand in for ground truth

    def __init__(self, name: str, config: Any, stage: Config) -> None:
        self.name, self.config, self.stage = name, config, stage

    # Before the run

    @property
    def active(self) -> bool:
        """If not, the stage leaves it out, and its state is kept for later."""
        return True

    @property
    def may_call_teach(self) -> bool:
        """Whether it may make passes that `after_pass` will see."""
        return True

    def debug_keys(self, frame_size: Size | None) -> dict[str, Any]:
        """The keys of its own that `--DEBUG` must set. The size is given if `--DEBUG` shrinks the frames to it."""
        return {}

    def check(self, frame_size: Size) -> None:
        """Raise an `InputError` to refuse the stage."""

    def warnings_before_run(self, stages: Sequence[Mapping[str, "Method"]]) -> list[str]:
        """What to tell the user, in view of the methods of all the run's stages."""
        return []

    # The data

    @property
    def needs(self) -> set[Need]:
        return set()

    @property
    def earlier_frames(self) -> int:
        """How many frames `batch.neighbours` must hold on each side of the pair, whatever the model wants."""
        return 0

    @property
    def label_budget(self) -> LabelBudget | None:
        """Without one, every pair that the stage draws is labelled."""
        return None

    def draws(self, frame_size: Size) -> list[tuple[str, Draw]]:
        """What it will ask `batch.randomness` for, by purpose. The loader's workers draw that ahead of the step."""
        return []

    def appearance_draws(self, purpose: str, frame_size: Size) -> list[tuple[str, Draw]]:
        """Those of `changed_appearance` and `step.view`."""
        return [(purpose, appearance_draw(self.stage.data.at_cfg, frame_size))] if self.stage.data.run_at else []

    def load(self, sample: Sample) -> np.ndarray:
        """`channels` x H x W values on a sample's crop, for `batch.extras[name]`. It runs in the loader's workers."""
        raise NotImplementedError

    def labeller(self, pairs: PairSet, flows_of: PairFlows, device: torch.device) -> Callable[[Pair], np.ndarray]:
        """If it needs "labels": a function from a pair to its H x W x 2 pseudo-label, which is NaN where unknown."""
        raise NotImplementedError

    # A step

    def prepare(self, step: Step) -> None:
        """Change `step.inputs`, before the first pass."""

    def first_pass(self, step: Step) -> FirstPass:
        """Called for an exclusive method or, in a stage that has none, for the first method."""
        return FirstPass(step.pair, step.estimate(step.inputs), Verdict({}, torch.ones_like(step.batch.first[:, :1])))

    def self_teaching_views(
        self, batch: Batch, flow: Tensor, visible: Tensor, methods: Collection["Method"]
    ) -> Iterator[tuple[str, View]]:
        """Its part of `step.views`, from the first pass's flow. `methods` are those of the stage."""
        return iter(())

    def terms(self, step: Step) -> Terms:
        return {}

    def after_pass(self, step: Step, answer: Flows, view: View) -> None:
        """Called for every method's self-teaching passes."""

    # Its state, which must be the same on every rank

    def start(self, student: Student) -> None:
        """Called at the start of a stage or a resumed run, before `load_state`."""

    def update(self, student: Student, shared: Sequence[Any]) -> None:
        """Called after each optimizer step, with what it gave to `step.share` for each sample of the global batch."""

    def state(self) -> Mapping[str, Tensor]:
        """What a checkpoint keeps, and the next stage goes on with."""
        return {}

    def load_state(self, tensors: dict[str, Tensor]) -> None:
        """Called only if there is an earlier state."""


Kind = TypeVar("Kind", bound=type[Method])


def register_method(name: str, schema: type[MethodConfig] | None = None) -> Callable[[Kind], Kind]:
    """A decorator that makes the config's `methods.NAME` a section of type `schema`, for the class under it."""

    def add(kind: Kind) -> Kind:
        if not name.isidentifier():  # it becomes a part of dotted keys, in configs and in checkpoints
            raise InputError(f"A method's name may hold only letters, digits and underscores, unlike '{name}'.")
        if not (
            isinstance(kind, type) and issubclass(kind, Method) and issubclass(schema or MethodConfig, MethodConfig)
        ):
            raise InputError(f"The method {name} must be a subclass of Method, and its keys one of MethodConfig.")
        if (kind.load is not Method.load) != bool(kind.channels):
            raise InputError(f"The method {name} must have both `load` and `channels`, or neither.")
        return METHODS.register(name, schema)(kind)

    return add
