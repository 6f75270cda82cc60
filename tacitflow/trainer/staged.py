"""What one step of a stage computes: a loop over the stage's methods."""

from collections.abc import Iterator, Mapping
from itertools import count
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tacitflow.augment.views import View
from tacitflow.config.registry import TRAINERS
from tacitflow.config.schema import TrainConfig
from tacitflow.config.stages import Config, plan_phases
from tacitflow.datasets.loading.batches import Batch
from tacitflow.formats.frames import Size
from tacitflow.losses.objective import get_loss
from tacitflow.methods.selection import StageMethods
from tacitflow.methods.step import Step, Terms
from tacitflow.models.network import Flows, run_network
from tacitflow.trainer.optim.optimizers import make_optimizer, tune
from tacitflow.utils.errors import InputError


class Outcome(NamedTuple):
    terms: Terms
    flow: Tensor  # N x 2 x H x W: the first pass's forward flow
    visible: Tensor  # N x 1 x H x W
    counts: Mapping[str, Tensor] = MappingProxyType({})  # N values each, for the log
    shared: Mapping[str, Mapping[int, Any]] = MappingProxyType({})  # for each method's `update`, by slot
    views: Mapping[str, View] = MappingProxyType({})  # of the self-teaching passes, for pictures


@TRAINERS.register("KITTI_AR", TrainConfig)
@TRAINERS.register("SINTEL_AR", TrainConfig)
@TRAINERS.register("staged", TrainConfig)
class StagedTrainer:
    """One is made for each stage, with that stage's config."""

    def __init__(self, model: nn.Module, config: Config) -> None:
        self.model = model
        self.config = config
        self.objective = get_loss(config.loss)
        self.stage_methods = StageMethods(config)

    def losses(self, batch: Batch) -> Outcome:
        methods = self.stage_methods
        step = Step(self, batch, methods.with_terms)
        for method in methods.active.values():
            method.prepare(step)
        views: dict[str, View] = {}
        for name, method in methods.with_terms.items():
            step.taught = []
            step.add(terms := method.terms(step))
            named = len(terms) == len(step.taught)
            views |= zip(terms if named else (f"{name}_{n}" for n in count(1)), step.taught, strict=False)
        return Outcome(step.terms, step.flow, step.visible, step.counts, step.shared, views)

    def estimate(self, pair: tuple[Tensor, ...], segments: Tensor | None, both_ways: bool = False) -> Flows:
        return run_network(self.model, self.config.model.needs_segments, pair, segments, both_ways)

    def self_teaching_views(self, batch: Batch, flow: Tensor, visible: Tensor) -> Iterator[tuple[str, View]]:
        """Harder views of the batch, each with the first pass's flow carried into it, and the name of its term."""
        methods = self.stage_methods.with_terms
        step = Step(self, batch, methods)
        for method in methods.values():
            yield from method.self_teaching_views(step, flow, visible)

    def lessons(self, batch: Batch, flow: Tensor, visible: Tensor) -> Iterator[tuple[str, View]]:
        """The released name of `self_teaching_views`. A step calls this one, so that a subclass may override either."""
        return self.self_teaching_views(batch, flow, visible)

    def make_optimizer(self) -> torch.optim.Optimizer:
        """Called at the start of each train set."""
        return make_optimizer(self.model, self.config.train)

    def check(self, frame_size: Size) -> None:
        """Called for every stage before the run starts, to refuse what would fail later."""
        self.stage_methods.check(frame_size)


def get_trainer(model: nn.Module, config: Config) -> StagedTrainer:
    return TRAINERS.builders[config.trainer](model, config)


def first_optimizer(model: nn.Module, config: Config, train_set: int) -> torch.optim.Optimizer:
    """A train set's, made in that set's first stage even if the run resumes in a later one."""
    phase = next(phase for phase in plan_phases(config) if phase.train_set == train_set)
    optimizer, own = get_trainer(model, phase.config).make_optimizer(), set(model.parameters())
    if not all(each in own for group in optimizer.param_groups for each in group["params"]):
        raise InputError("The optimizer has a parameter that no checkpoint would hold; move it into the model.")
    tune(optimizer, phase, phase.steps.start)
    return optimizer
