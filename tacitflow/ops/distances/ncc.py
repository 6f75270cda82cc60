"""Normalised cross-correlation, which ignores gain and offset and, unlike census, averages noise out."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.ops.distances.census import to_grey
from tacitflow.ops.image.filters import box_mean
from tacitflow.ops.image.warp import full_precision, no_autocast

FLAT = 0.004  # about one 8-bit level; windows that vary less count as alike


def ncc_distance(first: Tensor, second: Tensor, noise: float = 0, side: int = 5, known: Tensor | None = None) -> Tensor:
    """How unlike the square windows of two N x 3 x H x W images in [0, 1] are, as N x 1 x H x W in [0, 1].

    A slight blur comes first. Without it, interpolation would smooth the noise, and so favour half-pixel flow.
    Windows that vary less than `noise` times the first image's noise count for little. The noise is measured
    where N x 1 x H x W `known` is not 0.
    """
    greys = torch.cat([to_grey(full_precision(image)) for image in (first, second)], dim=1)
    flat = FLAT**2 + ((noise * _noise_level(greys[:, :1].detach(), known)).square() if noise else 0)
    greys = F.pad(greys - greys.detach().mean(dim=(2, 3), keepdim=True), [1] * 4, mode="replicate")
    taps = greys.new_tensor([0.25, 0.5, 0.25])
    with no_autocast(greys):
        one, two = F.conv2d(greys, taps.outer(taps).expand(2, 1, 3, 3), groups=2).split(1, dim=1)
        moments = box_mean(torch.cat([one, two, one * one, two * two, one * two], dim=1), side)
    mean1, mean2, square1, square2, product = moments.split(1, dim=1)
    variances = (square1 - mean1**2 + flat) * (square2 - mean2**2 + flat)
    likeness = (product - mean1 * mean2 + flat) * variances.rsqrt()
    return (((1 - likeness) / 2).clamp(min=0) + 1e-3).sqrt() - 1e-3**0.5


def _noise_level(grey: Tensor, known: Tensor | None) -> Tensor:
    """Each image's, as N x 1 x 1 x 1: the median response to Immerkaer's (1996) filter, in Gaussian deviations."""
    if min(grey.shape[-2:]) < 3:
        return grey.new_zeros(len(grey), 1, 1, 1)
    responses = grey.diff(n=2, dim=2).diff(n=2, dim=3).abs()
    if known is not None:
        responses = responses.masked_fill(known[..., 1:-1, 1:-1] == 0, torch.nan)
    return responses.flatten(1).nanmedian(1).values.nan_to_num().view(-1, 1, 1, 1) / (6 * 0.6745)
