"""Distances between what a network finds and a dense flow that is known exactly. Each gives N values."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from tacitflow.losses.objective import sample_mean
from tacitflow.ops.constants import constant
from tacitflow.ops.image.warp import pixel_grid, resize_flow

POWER = 0.7  # of an error, so that a cell in doubt takes one side of an edge, and not the middle


def estimates_term(estimates: Sequence[Tensor], truth: Tensor, known: Tensor) -> Tensor:
    """The log of the answer's error, plus the mean of the same for the other estimates.

    So halving the error of an easy pair is worth as much as halving that of a hard one.
    """
    answer, *others = (_log_error(flow, truth, known) for flow in estimates)
    return answer + sum(others) / max(len(others), 1)


def _log_error(flow: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    """In the frames' pixels, against the flow at each cell's middle. A mean over the cell would blur small objects."""
    (height, width), pixels = flow.shape[2:], truth.shape[3] / flow.shape[3]
    squares = (flow - resize_flow(truth, (height, width))).square().sum(1, keepdim=True)
    errors = (squares * pixels**2 + 1e-4) ** (POWER / 2) * _at_middles(known, height, width)
    return (sample_mean(errors) + 0.05 + 0.02 * pixels).log()


def matches_term(matches: Tensor, truth: Tensor, visible: Tensor) -> Tensor:
    """The cross-entropy of N x h x w x hw log chances against the four cells around each visible cell's true match."""
    height, width = matches.shape[1:3]
    flow, seen = resize_flow(truth, (height, width)), _at_middles(visible, height, width)
    ends = (pixel_grid(flow) + flow)[..., None]
    cells = ends.floor() + constant(((0, 1, 0, 1), (0, 0, 1, 1)), flow).view(2, 1, 1, 4)
    (across, down), (x, y) = (1 - (ends - cells).abs()).unbind(1), cells.long().unbind(1)
    chances = matches.gather(3, y.clamp(0, height - 1) * width + x.clamp(0, width - 1))
    return -sample_mean((across * down * chances).sum(3)[:, None] * seen) / (sample_mean(seen) + 0.05)


def _at_middles(mask: Tensor, height: int, width: int) -> Tensor:
    """1 where it holds for all the pixels that meet at a cell's middle."""
    return (F.interpolate(mask, (height, width), mode="bilinear") > 0.999).to(mask.dtype)
