"""Distillation: a teacher spends several passes on each pair, once, and the network learns its flow from crops.

The teacher is a network run on several views of the whole pair, with a choice among them by evidence. The student sees
less than it did: one pass, on a crop, and at a smaller scale.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field, PositiveInt
from pydantic import NonNegativeFloat as Weight
from torch import Tensor

from tacitflow.augment.views import View
from tacitflow.config.schema import MethodConfig, Need
from tacitflow.datasets.pairs import Pair
from tacitflow.datasets.sets import PairSet
from tacitflow.footage.no_data import has_data, is_whole
from tacitflow.formats.frames import Size, to_array, to_tensor
from tacitflow.inference.estimator import Estimate, estimator_of, one_way
from tacitflow.inference.extrapolation import extrapolated
from tacitflow.inference.no_data import around_no_data
from tacitflow.inference.views import flow_over_views
from tacitflow.losses.known_motion import estimates_term
from tacitflow.losses.objective import Verdict
from tacitflow.methods.method import LabelBudget, Method, PairFlows, register_method
from tacitflow.methods.step import FirstPass, Step
from tacitflow.models.network import AdjustableNetwork
from tacitflow.models.weights import read_weights
from tacitflow.utils.errors import InputError


class DistillationConfig(MethodConfig):
    weight: Weight = 1.0
    teacher: str | None = None  # weights whose views are taken, in place of the model's own
    samples_per_label: PositiveInt = 50
    time_share: Annotated[float, Field(gt=0, le=0.9)] = 0.3  # of train.minutes, at most, for labelling

    weights_keys: ClassVar = ("teacher",)


@register_method("distillation", DistillationConfig)
class Distillation(Method):
    config: DistillationConfig

    exclusive = True
    keeps = ("supervised",)
    judges = True

    @property
    def active(self) -> bool:
        return self.config.weight > 0

    @property
    def needs(self) -> set[Need]:
        return {"labels"}

    @property
    def label_budget(self) -> LabelBudget:
        return LabelBudget(self.config.samples_per_label, self.config.time_share)

    def check(self, frame_size: Size) -> None:
        if (read_weights(self.config.teacher).config if self.config.teacher else self.stage.model).needs_segments:
            raise InputError(
                "A model that needs segments cannot be run on the views of distillation; "
                "name another in methods.distillation.teacher, such as builtin."
            )

    def labeller(self, pairs: PairSet, flows_of: PairFlows, device: torch.device) -> Callable[[Pair], np.ndarray]:
        teacher = estimator_of(read_weights(self.config.teacher) if self.config.teacher else flows_of.weights, device)
        if isinstance(teacher.module.network, AdjustableNetwork):
            teacher.module.network.use_preset("best")

        def on_device(*images: np.ndarray) -> list[Tensor]:
            return [to_tensor(image)[None].to(device) for image in images]

        def run(first: Tensor, second: Tensor) -> Tensor:
            return on_device(one_way(teacher, to_array(first[0]), to_array(second[0])))[0]

        def label(pair: Pair) -> np.ndarray:
            frames = pair.frames()
            own = one_way(flows_of.estimator, *frames, flows_of.context(pair, frames))
            first, second, student = on_device(*_completed(teacher, frames), own)
            flow = to_array(flow_over_views(run, first, second, student)[0])
            return extrapolated(np.where(has_data(frames[0])[..., None] & has_data(frames[1]).any(), flow, np.nan))

        return label

    def first_pass(self, step: Step) -> FirstPass:
        assert step.batch.labels is not None
        (first, second), (labels, known) = step.pair, step.batch.labels.split((2, 1), dim=1)
        view = View(first, second, labels, known, step.batch.segments, step.batch.neighbours)
        flows = step.answer(view, observed=False)  # the distance from a teacher is smaller than the true error
        term = self.config.weight * estimates_term(flows.forward, labels, known)
        return FirstPass(step.pair, flows, Verdict({"distillation": term}, known))


def _completed(estimate: Estimate, frames: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The frames with their pixels without data filled in as for a prediction, so that all views share that work."""
    last = list(frames)

    def fields(*whole: np.ndarray) -> list[np.ndarray]:
        last[:] = whole
        return [one_way(estimate, whole[0], whole[1])]

    if not is_whole(*frames):
        around_no_data(fields, frames[0], frames[1], both_ways=False)
    return last
