"""Functions of each pixel's vector of channels."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from tacitflow.ops import cpu
from tacitflow.ops.cpu.vectors import MOST_PLACES, Peak, Unit

PULL = 0.1  # toward the middle of the window, on the logits, for each squared pixel


def dot(one: Tensor, two: Tensor) -> Tensor:
    return (one * two).sum(1, keepdim=True)


def unit(vectors: Tensor, floor: float) -> tuple[Tensor, Tensor]:
    """Each pixel's vector over its length, and that length, which is never less than `floor`."""
    if cpu.takes(vectors):
        return Unit.apply(vectors, floor)
    length = (dot(vectors, vectors) + floor**2).sqrt()
    return vectors / length, length


def soft_argmax(scores: Tensor, sharpness: float) -> tuple[Tensor, Tensor]:
    """The expected offset in each pixel's square window of scores, N x 2 x H x W.

    Then, without gradient, N x 5 x H x W: the offset's variances along x and y and their covariance, the best score,
    and twice its lead over the middle one.
    """
    places = scores.shape[1]
    implementation = Peak.apply if places <= MOST_PLACES and cpu.takes(scores) else _plain_peak
    step, rest = implementation(scores, scores.new_tensor(_window(places)), sharpness)
    mean, best, middle = step.detach(), rest[:, 3:], scores.detach()[:, places // 2, None]
    spread = rest[:, :3] - torch.cat([mean.square(), mean[:, :1] * mean[:, 1:]], dim=1)
    return step, torch.cat([spread, best, 2 * (best - middle)], dim=1)


@cache
def _window(places: int) -> np.ndarray:
    """Each place's prior, x and y."""
    y, x = np.stack(np.divmod(np.arange(places), math.isqrt(places))) - math.isqrt(places) // 2
    return np.stack([-PULL * (x * x + y * y), x, y])


def _plain_peak(scores: Tensor, table: Tensor, sharpness: float) -> tuple[Tensor, Tensor]:
    prior, x, y = table
    chances = (prior + sharpness * scores.permute(0, 2, 3, 1)).softmax(3)
    moments = (chances @ torch.stack([x, y, x * x, y * y, x * y], dim=1)).permute(0, 3, 1, 2)
    return moments[:, :2], torch.cat([moments[:, 2:], scores.amax(1, keepdim=True)], dim=1).detach()
