"""The soft ternary census distance of UnFlow (Meister et al., AAAI 2018)."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from tacitflow.ops import cpu, gpu
from tacitflow.ops.constants import constant
from tacitflow.ops.cpu.matching import Census
from tacitflow.ops.image.warp import full_precision
from tacitflow.ops.reference import reference_selected

SIGN_SOFTNESS = 0.81
HAMMING_SOFTNESS = 0.1

_Region = tuple[Any, slice, slice]
LUMA = (0.2989, 0.587, 0.114)


def to_grey(image: Tensor) -> Tensor:
    """... x 3 x H x W RGB, or grey already, to ... x 1 x H x W."""
    if image.shape[-3] == 1:
        return image
    return (image * constant(LUMA, image).view(3, 1, 1)).sum(-3, keepdim=True)


def census_distance(first: Tensor, second: Tensor, radius: int = 1) -> Tensor:
    """How much the neighbourhoods of two N x 3 x H x W images in [0, 1] differ, as N x 1 x H x W in [0, 1].

    The mean over a window of side 2 radius + 1; zero within `radius` of the border.
    """
    first, second = (255 * to_grey(full_precision(image)) for image in (first, second))
    implementation = (
        plain_census if reference_selected() else Census.apply if cpu.takes(first, second) else _SharedCensus.apply
    )
    distance = (gpu.kernel("census", plain_census, first) or implementation)(first, second, radius)
    interior = torch.zeros_like(distance[:1])
    interior[..., radius:-radius, radius:-radius] = 1
    return distance * interior


def plain_census(first: Tensor, second: Tensor, radius: int) -> Tensor:
    def signature(grey: Tensor) -> Tensor:
        neighbours = F.unfold(grey, 2 * radius + 1, padding=radius).unflatten(2, grey.shape[-2:])
        difference = neighbours - grey
        return difference / torch.sqrt(SIGN_SOFTNESS + difference**2)

    error = (signature(first) - signature(second)) ** 2
    return (error / (HAMMING_SOFTNESS + error)).mean(1, keepdim=True)


class _SharedCensus(torch.autograd.Function):
    """Two neighbours are as far from each other either way, so each pair is worked out once and credited to both.

    Only the two grey images are kept for the backward pass, whatever the radius.
    """

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, radius: int) -> Tensor:
        ctx.save_for_backward(first, second)
        ctx.radius = radius
        total = torch.zeros_like(first)
        for here, there in _neighbours(first, radius):
            error = _soft_sign(first, here, there)[0].sub_(_soft_sign(second, here, there)[0]).square_()
            error /= error + HAMMING_SOFTNESS
            total[here].add_(error)
            total[there].add_(error)
        return total.div_((2 * radius + 1) ** 2)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        images = ctx.saved_tensors
        grad = grad * (2 * HAMMING_SOFTNESS * SIGN_SOFTNESS / (2 * ctx.radius + 1) ** 2)
        grads = [torch.zeros_like(grad) if needed else None for needed in ctx.needs_input_grad[:2]]
        for here, there in _neighbours(grad, ctx.radius):
            (sign1, scale1), (sign2, scale2) = (_soft_sign(image, here, there) for image in images)
            gap = sign1.sub_(sign2)
            pull = (grad[here] + grad[there]).mul_(gap).div_(gap.square().add_(HAMMING_SOFTNESS).square_())
            for total, scale, direction in zip(grads, (scale1, scale2), (1, -1), strict=True):
                if total is not None:
                    through_sign = scale.pow_(3).mul_(pull)
                    total[there].add_(through_sign, alpha=direction)
                    total[here].sub_(through_sign, alpha=direction)
        return *grads, None


def _soft_sign(grey: Tensor, here: _Region, there: _Region) -> tuple[Tensor, Tensor]:
    """d / sqrt(softness + d^2) of the difference d, and that 1 / sqrt(...)."""
    difference = grey[there] - grey[here]
    scale = difference.square().add_(SIGN_SOFTNESS).rsqrt_()
    return difference.mul_(scale), scale


def _neighbours(image: Tensor, radius: int) -> Iterator[tuple[_Region, _Region]]:
    """For half of the window's offsets: the pixels that have a neighbour there, and those neighbours."""
    height, width = image.shape[-2:]

    def overlap(offset: int, length: int) -> slice:
        return slice(max(offset, 0), max(length + min(offset, 0), 0))

    for dy in range(radius + 1):
        for dx in range(-radius if dy else 1, radius + 1):
            yield (..., overlap(-dy, height), overlap(-dx, width)), (..., overlap(dy, height), overlap(dx, width))
