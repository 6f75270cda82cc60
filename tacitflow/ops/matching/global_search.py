"""A search for a shift, turn or zoom of the whole frame that is too large for the pyramid. Nothing here is learned.

Patches of two thumbnails are turned upright and matched, and pairs of matches vote for a similarity. If it is large and
clear, the network sees frame 2 brought back onto frame 1. Any other pair passes through unchanged.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.ops.constants import constant
from tacitflow.ops.image.filters import halve, local_mean
from tacitflow.ops.image.strips import in_strips
from tacitflow.ops.image.warp import lands_inside, pixel_grid, sample, warp
from tacitflow.ops.reference import known_to_be_empty

MOST_CELLS = 4200  # of a thumbnail
SEEDS = 12  # on each side of frame 1
PARTNERS = (1, 2, SEEDS, SEEDS + 1, 2 * SEEDS, 2 * SEEDS + 2)  # a seed is paired with those so far ahead of it
TOLERANCE = 1.5  # cells
LEAST_VOTES, LEAST_SHARE = 8, 0.25  # the share is of the seeds that stay in view
LARGE_SHIFT, LARGE_TURN = 0.3, 0.22  # of the shorter side; and in radians, or as a change of scale
SMALL_SHIFT, CLEARLY = 6, 0.6  # in cells; and the most that the motion may cost, as a share of such a shift's cost
FIT_SPACING = 8  # px

_RINGS = [(radius, math.tau * (k + radius / 3) / 12) for radius in (1.5, 3, 4.5) for k in range(12)]
PATCH = tuple(r * math.cos(angle) for r, angle in _RINGS), tuple(r * math.sin(angle) for r, angle in _RINGS)


class Similarity(NamedTuple):
    """It takes a point z to turn * z + shift. All are complex numbers, with their two parts along the second axis."""

    turn: Tensor
    shift: Tensor

    def __call__(self, points: Tensor) -> Tensor:
        return _times(self.turn, points) + self.shift

    def inverse(self) -> "Similarity":
        turn = _conjugate(self.turn) / _square(self.turn)
        return Similarity(turn, -_times(turn, self.shift))

    def flow(self, like: Tensor) -> Tensor:
        return in_strips(lambda grid: [self(grid) - grid], [pixel_grid(like)], margin=0, numbers=10)[0]

    def after(self, flow: Tensor) -> Tensor:
        """The flow that first follows this one, and then the similarity."""
        return in_strips(lambda grid, own: [self(grid + own) - grid], [pixel_grid(flow), flow], margin=0, numbers=10)[0]


class Alignment(NamedTuple):
    motion: Similarity  # from frame 1 to frame 2
    used: Tensor  # N x 1 x 1 x 1

    def applied(self, frames: Tensor) -> Tensor:
        """A batch of first frames and then second ones. What frame 2 does not show is taken from frame 1."""
        (first, second), flow = frames.chunk(2), self.motion.flow(frames)
        aligned = torch.where(lands_inside(flow) > 0, warp(second, flow), first)
        return torch.cat([first, torch.where(self.used, aligned, second)])

    def undone(self, flows: Tensor, scales: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The flows of the pair itself, from those of the aligned one; and the forward flow's uncertainty, if any."""
        count = len(self.used)
        forward, unseen = _extended(self.motion.after(flows[:count]), self.motion)
        whole = [torch.where(self.used, forward, flows[:count])]
        if len(flows) > count:
            inverse = self.motion.inverse()
            backward = inverse.flow(flows) + sample(flows[count:], inverse(pixel_grid(flows)))
            whole.append(torch.where(self.used, _extended(backward, inverse)[0], flows[count:]))
        return torch.cat(whole), [each + self.used * unseen for each in scales]


@torch.no_grad()
def find_alignment(images: Tensor, scale: int) -> Alignment:
    """From a batch of first frames and then second ones, whose pixels are `scale` of the frames' own."""
    grey = images.mean(1, keepdim=True)
    while grey.shape[2] * grey.shape[3] > MOST_CELLS:
        grey, scale = halve(grey), 2 * scale
    starts, ends, scores = _matches(*grey.chunk(2))
    motion, votes = _consensus(starts, ends)

    size = constant((grey.shape[3], grey.shape[2]), grey).view(1, 2, 1, 1)
    reach = LARGE_SHIFT * min(grey.shape[2:])
    turned = _square(motion.turn - constant((1, 0), size).view(1, 2, 1, 1)) > LARGE_TURN**2
    large = turned | (_square(motion(size / 2) - size / 2) > reach**2)
    in_view = ((motion(starts) - size / 2).abs() < size / 2).all(1, keepdim=True)
    slow = (~votes & (_square(ends - starts) < (reach / 2) ** 2)).sum(2, keepdim=True)  # a background that hardly moves
    count = votes.sum(2, keepdim=True)
    used = large & (count >= LEAST_VOTES) & (count >= LEAST_SHARE * in_view.sum(2, keepdim=True)) & (count >= slow)
    used &= _square(motion.turn).log().abs() < 1.4  # it neither halves nor doubles the frame
    if not known_to_be_empty(used):
        used &= _beats_small_shifts(scores, starts, motion(starts), in_view)
    corner = torch.full_like(motion.shift, (scale - 1) / 2)  # the middle of a thumbnail's first cell
    turn = torch.where(used, motion.turn, 1)
    return Alignment(Similarity(turn, scale * motion.shift + corner - _times(turn, corner)), used)


def _matches(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A grid of seeds in the first thumbnail, and the most similar cell of the second for each: N x 2 x K x 1.

    Then each seed's similarity to every cell, as NK x 1 x h x w.
    """
    size = constant((first.shape[3], first.shape[2]), first).view(1, 2, 1, 1)
    seeds = (pixel_grid(first.new_empty(SEEDS, SEEDS)) + 1).flatten(2)[..., None] / (SEEDS + 1) * size
    cells = pixel_grid(second).flatten(2)[..., None]
    seeds, cells = (each.expand(len(first), -1, -1, -1) for each in (seeds, cells))
    scores = _patches(first, seeds) @ _patches(second, cells).mT
    best = scores.argmax(2)
    return seeds, cells.gather(2, best[:, None, :, None].expand(-1, 2, -1, -1)), scores.view(-1, 1, *second.shape[2:])


def _beats_small_shifts(scores: Tensor, starts: Tensor, ends: Tensor, in_view: Tensor) -> Tensor:
    """Whether the seeds match clearly better at their ends. On a symmetric pattern, a small shift does as well."""
    shifts = pixel_grid(starts.new_empty(2 * SMALL_SHIFT + 1, 2 * SMALL_SHIFT + 1)).flatten(2)[:, :, None] - SMALL_SHIFT
    points = torch.cat([ends, starts + shifts], dim=3).transpose(1, 2).flatten(0, 1)[:, :, None]
    costs = ((1 - sample(scores, points)).view(len(starts), 1, SEEDS**2, -1) * in_view).sum(2, keepdim=True)
    return costs[..., :1] < CLEARLY * costs[..., 1:].amin(3, keepdim=True)


def _patches(grey: Tensor, points: Tensor) -> Tensor:
    """N x K x D, of length 1, each turned so that its brighter side comes first."""
    soft = F.pad(local_mean(local_mean(grey, 5), 5), (1, 1, 1, 1), mode="replicate")
    slopes = torch.cat([soft[..., 1:-1, 2:] - soft[..., 1:-1, :-2], soft[..., 2:, 1:-1] - soft[..., :-2, 1:-1]], dim=1)
    turns = F.normalize(sample(slopes, points), dim=1)
    patches = sample(grey, points + _times(turns, constant(PATCH, points)[None, :, None]))[:, 0]
    return F.normalize(patches - patches.mean(2, keepdim=True), dim=2, eps=1e-3)


def _consensus(starts: Tensor, ends: Tensor) -> tuple[Similarity, Tensor]:
    """The similarity that most matches agree with, and which those are."""

    def spans(points: Tensor) -> Tensor:
        return torch.cat([points.roll(-ahead, 2) - points for ahead in PARTNERS], dim=2).mT

    turns = _times(spans(ends), _conjugate(spans(starts))) / _square(spans(starts))
    own_start, own_end = (each.repeat(1, 1, len(PARTNERS), 1).mT for each in (starts, ends))
    agreeing = _square(Similarity(turns, own_end - _times(turns, own_start))(starts) - ends) < TOLERANCE**2
    agreeing &= _square(turns) > 0.2  # blank seeds all match one cell
    votes = agreeing.gather(3, agreeing.sum(2, keepdim=True).argmax(3, keepdim=True).expand(-1, -1, SEEDS**2, -1))
    for _ in range(2):
        motion = _fitted(starts, ends, votes.to(starts.dtype))
        votes = _square(motion(starts) - ends) < TOLERANCE**2
    return motion, votes


def _extended(flow: Tensor, motion: Similarity) -> tuple[Tensor, Tensor]:
    """Pixels that leave the frame follow the similarity that fits the others. Also how far that may be off there."""
    seen, every = lands_inside(motion.flow(flow)), slice(None, None, FIT_SPACING)
    starts, steps, shown = (each[..., every, every] for each in (pixel_grid(flow), flow, seen))
    weights = shown
    for _ in range(4):
        fitted = _fitted(starts, starts + steps, weights)
        gaps = (_square(fitted(starts) - starts - steps) + 0.01).sqrt()
        weights = shown / gaps
    return flow.where(seen > 0, fitted.flow(flow)), (1 - seen) * _mean(gaps, shown)


def _fitted(starts: Tensor, ends: Tensor, weights: Tensor) -> Similarity:
    """By least squares."""
    start, end = _mean(starts, weights), _mean(ends, weights)
    spread = _mean(_square(starts - start), weights) + 1e-6
    turn = _mean(_times(ends - end, _conjugate(starts - start)), weights) / spread
    return Similarity(turn, end - _times(turn, start))


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum((2, 3), keepdim=True) / (weights.sum((2, 3), keepdim=True) + 1e-6)


def _times(one: Tensor, two: Tensor) -> Tensor:
    (a, b), (c, d) = one.split(1, dim=1), two.split(1, dim=1)
    return torch.cat([a * c - b * d, a * d + b * c], dim=1)


def _conjugate(values: Tensor) -> Tensor:
    return values * constant((1, -1), values).view(1, 2, 1, 1)


def _square(values: Tensor) -> Tensor:
    real, imaginary = values.split(1, dim=1)
    return real * real + imaginary * imaginary
