"""Distances between what a network finds and a dense flow that is known exactly. Each gives N values."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.losses.objective import sample_mean
from tacitflow.ops.constants import constant
from tacitflow.ops.image.filters import local_mean
from tacitflow.ops.image.warp import pixel_grid, resize_flow

POWER = 0.7  # of an error, so that a cell in doubt takes one side of an edge, and not the middle
NOVEL, MOST_NOVELTY = 2.0, 30.0  # px from the mean around it that add 1 to a pixel's weight; and the most that is added


def estimates_term(estimates: Sequence[Tensor], truth: Tensor, known: Tensor) -> Tensor:
    """The log of the answer's error, plus the mean of the same for the other estimates.

    So halving the error of an easy pair is worth as much as halving that of a hard one.
    """
    answer, *others = estimates
    weights = known * _novelty(truth)
    earlier = sum(_log_error(flow, truth, weights) for flow in others) / max(len(others), 1)
    return _log_error(answer, truth, known) + earlier


def _log_error(flow: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
    """In the frames' pixels, against the flow at each cell's middle. A mean over the cell would blur small objects.

    A coarse estimate gains little from errors that are small enough for the next level to mend.
    """
    size, pixels = (flow.shape[2], flow.shape[3]), truth.shape[3] / flow.shape[3]
    squares = (flow - resize_flow(truth, size)).square().sum(1, keepdim=True) * pixels**2
    errors = (squares + (0.01 * pixels**2) ** 2) ** (POWER / 2)
    return (_weighted_mean(errors, _at_middles(weights, size)) + 0.07).log()


def _novelty(truth: Tensor) -> Tensor:
    """A weight for each pixel, which grows with its flow's distance from the mean around it.

    Small fast objects and thin strips of background cover so few pixels that they would otherwise teach nothing.
    """
    around = local_mean(resize_flow(truth, (truth.shape[2] // 16 + 1, truth.shape[3] // 16 + 1)), 7)
    gaps = truth - resize_flow(around, (truth.shape[2], truth.shape[3]))
    return 1 + (gaps.square().sum(1, keepdim=True).sqrt() / NOVEL).clamp(max=MOST_NOVELTY)


def matches_term(matches: Tensor, truth: Tensor, visible: Tensor) -> Tensor:
    """The cross-entropy of N x h x w x hw log chances against the four cells around each visible cell's true match."""
    height, width = matches.shape[1:3]
    flow, weights = resize_flow(truth, (height, width)), _at_middles(visible * _novelty(truth), (height, width))
    ends = (pixel_grid(flow) + flow)[..., None]
    cells = ends.floor() + constant(((0, 1, 0, 1), (0, 0, 1, 1)), flow).view(2, 1, 1, 4)
    (across, down), (x, y) = (1 - (ends - cells).abs()).unbind(1), cells.long().unbind(1)
    chances = matches.gather(3, y.clamp(0, height - 1) * width + x.clamp(0, width - 1))
    return -_weighted_mean((across * down * chances).sum(3)[:, None], weights)


def _at_middles(weights: Tensor, size: tuple[int, int]) -> Tensor:
    """It is 0 unless all the pixels that meet at a cell's middle have some."""
    mean, everywhere = F.interpolate(torch.cat([weights, weights.sign()], dim=1), size, mode="bilinear").split(1, dim=1)
    return mean * (everywhere > 0.999)


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return sample_mean(values * weights) / (sample_mean(weights) + 0.01)
