"""Normalised cross-correlation, which ignores gain and offset and, unlike census, averages noise out."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from tacitflow.ops.distances.census import to_grey
from tacitflow.ops.image.filters import blur, box_mean
from tacitflow.ops.image.warp import full_precision, no_autocast
from tacitflow.ops.reference import plain_form_wanted

FLAT = 0.004  # about one 8-bit level; windows that vary less count as alike
SOFTNESS = 1e-3  # of the root, near a perfect match


def ncc_distance(first: Tensor, second: Tensor, noise: float = 0, side: int = 5, known: Tensor | None = None) -> Tensor:
    """How unlike the square windows of two N x 3 x H x W images in [0, 1] are, as N x 1 x H x W in [0, 1].

    A slight blur comes first. Without it, interpolation would smooth the noise, and so favour half-pixel flow.
    Windows that vary less than `noise` times the first image's noise count for little. The noise is measured
    where N x 1 x H x W `known` is not 0.
    """
    greys = torch.cat([to_grey(full_precision(image)) for image in (first, second)], dim=1)
    flat = FLAT**2 + ((noise * _noise_level(greys[:, :1].detach(), known)).square() if noise else 0)
    greys = F.pad(greys - greys.detach().mean(dim=(2, 3), keepdim=True), [1] * 4, mode="replicate")
    with no_autocast(greys):
        return (_plain if plain_form_wanted() else _ShortNCC.apply)(blur(greys, (1, 2, 1)), flat, side)


def _plain(greys: Tensor, flat: Tensor | float, side: int) -> Tensor:
    one, two = greys.split(1, dim=1)
    moments = box_mean(torch.cat([one, two, one * one, two * two, one * two], dim=1), side)
    mean1, mean2, square1, square2, product = moments.split(1, dim=1)
    variances = (square1 - mean1**2 + flat) * (square2 - mean2**2 + flat)
    likeness = (product - mean1 * mean2 + flat) * variances.rsqrt()
    return (((1 - likeness) / 2).clamp(min=0) + SOFTNESS).sqrt() - SOFTNESS**0.5


class _ShortNCC(torch.autograd.Function):
    """Works on both images at once, and has the gradient in closed form."""

    @staticmethod
    def forward(ctx: Any, greys: Tensor, flat: Tensor | float, side: int) -> Tensor:
        moments = box_mean(torch.cat([greys, greys * greys, greys[:, :1] * greys[:, 1:]], dim=1), side)
        means, variances, covariance = moments.split(2, dim=1)
        variances.addcmul_(means, means, value=-1)
        covariance.addcmul_(means[:, :1], means[:, 1:], value=-1)
        moments[:, 2:].add_(flat)
        scale = (variances[:, :1] * variances[:, 1:]).rsqrt_()
        likeness = covariance * scale
        root = torch.rsub(likeness, 0.5 + SOFTNESS, alpha=0.5).clamp_(min=SOFTNESS).sqrt_()
        ctx.save_for_backward(greys, moments, scale, likeness, root)
        ctx.side = side
        return root - SOFTNESS**0.5

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        """The likeness exceeds 1 only by rounding, so the clamp plays no part."""
        greys, moments, scale, likeness, root = ctx.saved_tensors
        means, variances, _ = moments.split(2, dim=1)
        pull = (grad / root).div_(4)
        by_own, by_other = (pull * likeness) / variances, pull.mul_(scale)
        for_means = (by_other * means.flip(1)).addcmul_(by_own, means, value=-1)
        total, by_own, by_other = box_mean(torch.cat([for_means, by_own, by_other], dim=1), ctx.side).split(2, dim=1)
        return total.addcmul(by_own, greys).addcmul_(by_other, greys.flip(1), value=-1), None, None


def _noise_level(grey: Tensor, known: Tensor | None) -> Tensor:
    """Each image's, as N x 1 x 1 x 1: the median response to Immerkaer's (1996) filter, in Gaussian deviations."""
    if min(grey.shape[-2:]) < 3:
        return grey.new_zeros(len(grey), 1, 1, 1)
    responses = grey.diff(n=2, dim=2).diff(n=2, dim=3).abs()
    if known is not None:
        responses = responses.masked_fill(known[..., 1:-1, 1:-1] == 0, torch.nan)
    return responses.flatten(1).nanmedian(1).values.nan_to_num().view(-1, 1, 1, 1) / (6 * 0.6745)
