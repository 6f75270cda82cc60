"""Proposals for what is small and fast, which coarse grids do not see (after Brox and Malik, TPAMI 2011).

A flow that misses an object fits badly in two places: where the object is, and where the flow ends on it in the other
frame. So the worst places need only be compared with each other. Lengths are in cells of the flow's grid.
"""

from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.ops.constants import constant
from tacitflow.ops.image.warp import no_autocast, pixel_grid, sample
from tacitflow.ops.layers.vectors import squared_length

PLACES = 384
PATCH = tuple(zip(*product((-0.75, -0.25, 0.25, 0.75), repeat=2), strict=True))  # x and y of the points compared
PHASES = tuple(zip(*product((-0.25, 0.25), repeat=2), strict=True))  # of the patches that are tried at a place
NOISE = 0.05  # added to the squared distance of two patches, whose colours are in the frames' deviations
NEAR = 2.5  # places within this distance share their matches, and a match this near to the present flow is no news
# Blank places all match each other equally well. Without these two, rounding would choose among them.
TOLL = 0.002  # a patch's x and y, times this, count as two more colours; so the nearest of equal matches wins
LEAST_GAIN = 0.01


class FarMatches(NamedTuple):
    leap: Tensor  # N x 2 x H x W, to be added to the flow. All are 0 outside the worst places.
    gain: Tensor  # the log of the present flow's cost over the match's
    support: Tensor  # the log of the gains of all places nearby that found the same motion
    clarity: Tensor  # the log of the cost of the next best match over the match's


@torch.no_grad()
def far_matches(own: Tensor, other: Tensor, flow: Tensor, misfit: Tensor) -> FarMatches:
    """For the places with the largest `misfit`. The two frames are twice as large as the flow."""
    with no_autocast(flow):
        # A small grid has fewer cells than places. The spare ones lie past its end, and count for nothing.
        cells = F.pad(misfit.flatten(1), (0, PLACES), value=-1).topk(PLACES).indices[:, None]
        fields = torch.cat([pixel_grid(flow).expand_as(flow), flow, torch.ones_like(misfit)], dim=1)
        fields = F.pad(fields.flatten(2), (0, PLACES))
        starts, present, real = _taken(fields, cells).split([2, 2, 1], dim=1)
        motions, gain, clarity = _best_matches(own, other, starts, starts + present)
        gain = gain * real * (squared_length(motions - present) / NEAR**2).clamp(max=1)

        near = _squared_distances(starts, starts) < NEAR**2
        support = gain @ (1 - _squared_distances(motions, motions) / 2).relu().where(near, 0)
        shared = (support * gain).where(near, -1).argmax(2)[:, None]
        motions, rest = _taken(torch.cat([motions, gain, support.log1p(), clarity], dim=1), shared).split([2, 3], dim=1)
        found = torch.cat([motions - present, rest], dim=1) * (rest[:, :1] > 0)
        dense = torch.zeros_like(fields).scatter(2, cells.expand_as(found), found)[..., :-PLACES]
        return FarMatches(*dense.unflatten(2, flow.shape[2:]).split([2, 1, 1, 1], dim=1))


def _best_matches(own: Tensor, other: Tensor, starts: Tensor, ends: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For N x 2 x K starts: the motion to the best match at any of their ends, its gain, and its clarity."""
    tried = (ends[:, :, None] + constant(PHASES, ends)[..., None]).flatten(2)
    ours, theirs = _patches(own, starts), _patches(other, tried)
    costs = squared_length(theirs).baddbmm(ours.mT, theirs, alpha=-2)  # but for a term that is the same along each row
    rest = squared_length(ours) + NOISE
    cost, best = costs.min(2)
    cost, matches = (cost[:, None] + rest).clamp(min=NOISE), _taken(tried, best[:, None])
    beside = _squared_distances(matches, ends) < NEAR**2
    runner_up = costs.unflatten(2, (-1, PLACES)).amin(2).masked_fill(beside, torch.inf).amin(2)[:, None] + rest
    present = squared_length(ours - _patches(other, ends)) + NOISE
    gain = ((present / cost).log() - LEAST_GAIN).relu()
    return matches - starts, gain, (runner_up / cost).clamp(1, 50).log()


def _patches(image: Tensor, points: Tensor) -> Tensor:
    """N x D x K."""
    colours = sample(image, 2 * (points[:, :, None] + constant(PATCH, points)[..., None]) + 0.5)
    return torch.cat([colours.flatten(1, 2), TOLL * points], dim=1)


def _taken(values: Tensor, places: Tensor) -> Tensor:
    return values.gather(2, places.expand(-1, values.shape[1], -1))


def _squared_distances(one: Tensor, two: Tensor) -> Tensor:
    """From N x 2 x K and N x 2 x L points, N x K x L."""
    across, down = (one[..., None] - two[:, :, None]).square().unbind(1)
    return across + down
