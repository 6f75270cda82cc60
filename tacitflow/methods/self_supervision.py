"""SMURF (Stone et al., CVPR 2021): the flow of the clean frames teaches every estimate on their enlarged middle."""

from functools import partial
from typing import Any

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from tacitflow.augment.draws import Draw
from tacitflow.augment.views import SMALLEST_VIEW, inner_view
from tacitflow.config.schema import MethodConfig
from tacitflow.config.section import Share
from tacitflow.formats.frames import Size, show_size
from tacitflow.losses.self_teaching import sequence_term
from tacitflow.methods.method import Method, register_method
from tacitflow.methods.step import Step, Terms
from tacitflow.utils.errors import InputError


class SelfSupervisionConfig(MethodConfig):
    weight: NonNegativeFloat = 0.3
    from_step: NonNegativeInt = 0
    ramp: PositiveInt = 1  # steps until the full weight
    margin: NonNegativeInt = 64  # px
    gamma: Share = 0.8


@register_method("self_supervision", SelfSupervisionConfig)
class SelfSupervision(Method):
    config: SelfSupervisionConfig

    @property
    def active(self) -> bool:
        return self.config.weight > 0

    def draws(self, frame_size: Size) -> list[tuple[str, Draw]]:
        return self.appearance_draws("student", frame_size)

    def terms(self, step: Step) -> Terms:
        config = self.config
        if step.batch.step < config.from_step:
            return {}
        with torch.no_grad():
            teacher = step.estimate(step.pair, both_ways=True)
        flows = torch.cat([teacher.forward[0], teacher.backward[0]], dim=1)
        known = torch.ones_like(step.batch.first[:, :1]) if step.batch.known is None else step.batch.known
        view = inner_view(step.view(flows, known, "student"), config.margin)
        ramp = min((step.batch.step + 1 - config.from_step) / config.ramp, 1)
        return {"self_supervision": config.weight * ramp * step.teach(view, partial(sequence_term, gamma=config.gamma))}

    def debug_keys(self, frame_size: Size | None) -> dict[str, Any]:
        # The ramp stays: at full weight, an untrained network teaches itself ever larger flow.
        keys = {"from_step": min(self.config.from_step, 1)}
        return keys | ({"margin": min(self.config.margin, min(frame_size) // 8)} if frame_size else {})

    def check(self, frame_size: Size) -> None:
        if min(frame_size) - 2 * self.config.margin < SMALLEST_VIEW:
            raise InputError(
                f"self_supervision.margin is {self.config.margin}, which leaves under {SMALLEST_VIEW} px "
                f"of the {show_size(frame_size)} frames."
            )
