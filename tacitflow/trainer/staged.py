"""What one step of a stage computes: a loop over the stage's methods."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tacitflow.augment.views import View
from tacitflow.config.registry import TRAINERS
from tacitflow.config.schema import TrainConfig
from tacitflow.config.stages import Config
from tacitflow.datasets.loading.batches import Batch
from tacitflow.formats.frames import Size
from tacitflow.losses.objective import get_loss
from tacitflow.methods.selection import StageMethods
from tacitflow.methods.step import Step, Terms
from tacitflow.models.network import Flows, run_network
from tacitflow.trainer.optim.optimizers import make_optimizer


class Outcome(NamedTuple):
    terms: Terms
    flow: Tensor  # N x 2 x H x W: the first pass's forward flow
    visible: Tensor  # N x 1 x H x W
    counts: Mapping[str, Tensor] = MappingProxyType({})  # N values each, for the log
    shared: Mapping[str, Mapping[int, Any]] = MappingProxyType({})  # for each method's `update`, by slot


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
        for method in methods.with_terms.values():
            step.add(method.terms(step))
        return Outcome(step.terms, step.flow, step.visible, step.counts, step.shared)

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
