"""A few labels (Yuan et al., ECCV 2022): the samples that have ground truth are scored against it."""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from tacitflow.config.schema import MethodConfig, Need
from tacitflow.config.section import Share
from tacitflow.methods.method import Method, register_method
from tacitflow.methods.step import Step, Terms


class SupervisedConfig(MethodConfig):
    weight: NonNegativeFloat = 1.0
    scales: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)] = (0.32, 0.08, 0.02, 0.01, 0.005)
    gamma: Share = 0.8  # for estimates that are earlier iterations, and not a pyramid
    eps: PositiveFloat = 0.01
    power: PositiveFloat = 0.4
    alone: bool = True  # a sample with ground truth costs no other term


@register_method("supervised", SupervisedConfig)
class Supervised(Method):
    config: SupervisedConfig

    may_call_teach = False

    @property
    def active(self) -> bool:
        return self.config.weight > 0

    @property
    def needs(self) -> set[Need]:
        return {"truth"}

    def terms(self, step: Step) -> Terms:
        config, truth, estimates = self.config, step.batch.truth, step.flows.forward
        assert truth is not None
        labelled = step.counts["labelled"] = truth[:, 2].amax(dim=(1, 2))
        if config.alone:
            step.terms.update({name: term * (1 - labelled) for name, term in step.terms.items()})
        iterations = [config.scales[0] * config.gamma**age for age in range(len(estimates))]
        weighted = zip(config.scales if self.stage.model.pyramid else iterations, estimates, strict=False)
        errors = [weight * self._error(estimate.float(), truth) for weight, estimate in weighted]
        return {"supervised": config.weight * torch.stack(errors).sum(0)}

    def _error(self, estimate: Tensor, truth: Tensor) -> Tensor:
        """The mean of (|error| + eps)^power over u, v and the known pixels: N values."""
        flow, known = _resized(truth, *estimate.shape[2:])
        penalty = ((estimate - flow).abs() + self.config.eps).pow(self.config.power).mean(1, keepdim=True)
        return (penalty * known).sum(dim=(1, 2, 3)) / known.sum(dim=(1, 2, 3)).clamp(min=1)


def _resized(truth: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The flow, in the pixels of that size, and where it is known. Sparse truth is picked, and never interpolated."""
    if truth.shape[2:] == (height, width):
        return truth[:, :2], truth[:, 2:]
    is_dense = truth[:, 2:].amin(dim=(2, 3), keepdim=True) > 0
    smooth, picked = (F.interpolate(truth, (height, width), mode=mode) for mode in ("bilinear", "nearest-exact"))
    u, v, known = torch.where(is_dense, smooth, picked).split(1, dim=1)
    return torch.cat([u * (width / truth.shape[3]), v * (height / truth.shape[2])], dim=1), known
