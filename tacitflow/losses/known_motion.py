"""Distances between what a network finds and a dense flow: a scene's own, or a teacher's. Each gives N values."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.losses.objective import sample_mean
from tacitflow.models.network import Choice
from tacitflow.ops.constants import constant
from tacitflow.ops.image.filters import local_mean
from tacitflow.ops.image.warp import pixel_grid, resize_flow
from tacitflow.ops.layers.vectors import squared_length

POWER = 0.7  # of an error, so that a cell in doubt takes one side of an edge, and not the middle
NOVEL, MOST_NOVELTY = 2.0, 30.0  # px from the mean around it that add 1 to a pixel's weight; and the most that is added


class Cells(NamedTuple):
    """The truth at the middles of a grid's cells. A mean over each cell would blur small objects."""

    flow: Tensor  # in cells
    weights: Tensor


def on_grid(truth: Tensor, known: Tensor, size: Sequence[int]) -> Cells:
    """A cell's weight grows with its flow's distance from the mean around it, and is 0 if its middle is not all known.

    Small fast objects and thin strips of background cover so few pixels that they would otherwise teach nothing.
    """
    (height, width), grid = truth.shape[2:], (size[0], size[1])
    flow, around = resize_flow(truth, grid), local_mean(resize_flow(truth, (height // 16 + 1, width // 16 + 1)), 7)
    novelty = squared_length(flow - resize_flow(around, grid)).sqrt() * (width / grid[1] / NOVEL)
    return Cells(flow, (1 + novelty.clamp(max=MOST_NOVELTY)) * (F.interpolate(known, grid, mode="bilinear") > 0.999))


def estimates_term(estimates: Sequence[Tensor], truth: Tensor, known: Tensor) -> Tensor:
    """The log of the answer's error, plus the mean of the same for the other estimates.

    So halving the error of an easy pair is worth as much as halving that of a hard one.
    """
    (answer, *others), width = estimates, truth.shape[3]
    grids = {size: on_grid(truth, known, size) for size in {flow.shape[2:] for flow in others}}
    earlier = sum(_log_error(flow, grids[flow.shape[2:]], width / flow.shape[3]) for flow in others)
    return _log_error(answer, Cells(truth, known), 1) + earlier / max(len(others), 1)


def _log_error(flow: Tensor, truth: Cells, pixels: float) -> Tensor:
    """In the frames' pixels. On cells of many `pixels`, little is gained from errors that the next level can mend."""
    errors = (squared_length(flow - truth.flow) * pixels**2 + (0.01 * pixels**2) ** 2) ** (POWER / 2)
    return (_weighted_mean(errors, truth.weights) + 0.07).log()


def matches_term(matches: Tensor, truth: Tensor, visible: Tensor) -> Tensor:
    """The cross-entropy of N x h x w x hw log chances against the four cells around each visible cell's true match."""
    height, width = matches.shape[1:3]
    flow, weights = on_grid(truth, visible, (height, width))
    ends = (pixel_grid(flow) + flow)[..., None]
    cells = ends.floor() + constant(((0, 1, 0, 1), (0, 0, 1, 1)), flow).view(2, 1, 1, 4)
    (across, down), (x, y) = (1 - (ends - cells).abs()).unbind(1), cells.long().unbind(1)
    chances = matches.gather(3, y.clamp(0, height - 1) * width + x.clamp(0, width - 1))
    return -_weighted_mean((across * down * chances).sum(3)[:, None], weights)


def choices_term(choices: Sequence[Choice], truth: Tensor, known: Tensor) -> Tensor:
    """The cross-entropy of taking a proposal that is about as good as the best one, as a mean over the choices.

    The error of the mixed flow cannot teach this: its gradient vanishes for a proposal that is seldom taken.
    """
    grids = {size: on_grid(truth, known, size) for size in {each.logits.shape[2:] for each in choices}}
    terms = []
    for proposals, logits in choices:
        flow, weights = grids[logits.shape[2:]]
        errors = (proposals.detach() - flow[:, None]).square().sum(2).sqrt()
        poor = errors > 1.5 * errors.amin(1, keepdim=True) + 0.5
        good = logits.log_softmax(1).masked_fill(poor, -torch.inf).logsumexp(1, keepdim=True)
        terms.append(-_weighted_mean(good, weights))
    return torch.stack(terms).mean(0)


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return sample_mean(values * weights) / (sample_mean(weights) + 0.01)
