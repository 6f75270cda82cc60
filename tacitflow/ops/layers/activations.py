"""Functions that tame large values."""

from torch import Tensor

from tacitflow.ops import cpu
from tacitflow.ops.cpu import elements


def squash(values: Tensor) -> Tensor:
    """Small values as they are, large ones as their root."""
    if cpu.takes_without_gradient(values):
        return elements.squash(values)
    return values * (1 + values.abs()).rsqrt()


def saturate(image: Tensor, bound: float) -> Tensor:
    """The sigmoid of an N x C x H x W image, stretched to run from -`bound` to `bound`."""
    if cpu.takes_without_gradient(image):
        return elements.saturate(image, bound)
    return image.sigmoid().sub(0.5).mul_(2 * bound)
