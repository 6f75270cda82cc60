"""A search of the whole frame for what is small and fast, which a pyramid loses before it can reach it.

The places that the flow explains worst in one frame are compared with those in the other. A clear match offers its
motion to the cells around it, as in large-displacement flow (Brox and Malik, 2011). Nothing here is learned. Lengths
are in cells of the flow's grid.
"""

import torch
from torch import Tensor

from tacitflow.ops.constants import constant
from tacitflow.ops.image.filters import local_mean
from tacitflow.ops.image.layout import swap
from tacitflow.ops.image.warp import lands_inside, no_autocast, pixel_grid, sample
from tacitflow.ops.reference import known_to_be_empty

MOST_PLACES = 512  # in each frame
CELLS_A_PLACE = 24  # at least
NOISE = 0.001  # added to every squared distance of colours, which are in the frames' deviations
BETTER, CLEARER = 0.035, 0.4  # a match's distance, at most, over that of the present flow and that of the runner-up
NEAR, FARTHEST = 2.5, 80  # from the present flow; the matcher finds what is nearer by itself
WITNESSES, AROUND, ALIKE = 8, 6, 0.6  # so many places within that distance must have found that same motion
REACH = 4  # of an offer
TAKEN = 0.5  # an offer's distance at a cell, at most, over that of the present flow


def _square(*steps: float) -> tuple[tuple[float, ...], ...]:
    """The x and the y of a square of points."""
    return tuple(x for _ in steps for x in steps), tuple(y for y in steps for _ in steps)


PATCH, PHASES = _square(-1.125, -0.375, 0.375, 1.125), _square(-0.25, 0.25)
NUDGES, WINDOW = _square(-0.25, 0, 0.25), _square(*range(-REACH, REACH + 1))


@torch.no_grad()
def far_search(images: Tensor, flows: Tensor) -> Tensor:
    """Both directions' flows with what was found. The batch of `images` has both frames, at twice the flows' size."""
    with no_autocast(flows):
        own, grid = local_mean(images, 3), pixel_grid(flows)
        other, colours = swap(own), _at(own, grid.expand_as(flows))
        costs = _distance(colours, _at(other, grid + flows)) * lands_inside(flows)
        starts = _worst_places(costs)
        starts, motions, sound = _matches(own, other, starts, sample(flows, starts))
        return flows if known_to_be_empty(sound) else _offered(other, colours, flows, costs, starts, motions, sound)


def _worst_places(costs: Tensor) -> Tensor:
    """The (x, y) of the cells with the largest costs around them, as N x 2 x K x 1."""
    height, width = costs.shape[2:]
    count = min(height * width // CELLS_A_PLACE + 1, MOST_PLACES)
    places = local_mean(costs.sqrt(), 3).flatten(1).topk(count).indices
    return torch.stack([places % width, places // width], dim=1)[..., None].to(costs.dtype)


def _matches(own: Tensor, other: Tensor, starts: Tensor, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Starts, each one's motion to its best match among the other frame's places, and whether that match is sound."""
    patches, places = _patches(own, starts), swap(starts)
    ends = _around(places, PHASES)
    theirs = _patches(other, ends.mT.flatten(2)[..., None])
    distances = torch.baddbmm(theirs.square().sum(2)[:, None], patches, theirs.mT, alpha=-2)
    distances = distances.unflatten(2, (len(PHASES[0]), -1))
    by_place = distances.amin(2)
    place = by_place.min(2)[1]
    phase = distances.gather(3, place[:, :, None, None].expand(-1, -1, len(PHASES[0]), -1)).argmin(2)
    best = ends.gather(2, place[:, None, :, None].expand(-1, 2, -1, len(PHASES[0])))
    best = best.gather(3, phase[:, None].expand(-1, 2, -1, -1))

    tried = torch.cat([_around(best, NUDGES), starts + present], dim=3)
    found = _patches(other, tried.flatten(2)[..., None]).unflatten(1, (-1, tried.shape[3]))
    costs = (found - patches[:, :, None]).square().sum(3)[:, None] / len(PATCH[0]) + NOISE
    cost, nudge = costs[..., :-1].min(3, keepdim=True)
    motions = tried.gather(3, nudge.expand(-1, 2, -1, -1)) - starts
    news = _distance(motions, present)
    sound = (cost < BETTER * costs[..., -1:]) & (news > NEAR**2) & (news < FARTHEST**2)

    beside = (places.mT - best).abs().amax(1, keepdim=True) < 2
    runner_up = by_place[:, None].masked_fill(beside, torch.inf).amin(3, keepdim=True)
    clear = cost < CLEARER * (runner_up + patches[:, None].square().sum(3, keepdim=True)) / len(PATCH[0])
    alike = (_distance(motions, motions.mT) < ALIKE**2) & (_distance(starts, starts.mT) < AROUND**2)
    return starts, motions, sound & clear & (alike.sum(3, keepdim=True) >= WITNESSES)


def _offered(
    other: Tensor, colours: Tensor, flows: Tensor, costs: Tensor, starts: Tensor, motions: Tensor, sound: Tensor
) -> Tensor:
    """Each cell takes the best offer that it gets, if that is clearly better than its own flow."""
    (height, width), side = flows.shape[2:], 2 * REACH + 1
    x, y = _around(starts, WINDOW).unbind(1)
    x, y = x.clamp(0, width - 1), y.clamp(0, height - 1)
    cells, points = (y.long() * width + x.long()).flatten(1)[:, None], torch.stack([x, y], dim=1)
    ours = colours.flatten(2).gather(2, cells.expand(-1, 3, -1)).unflatten(2, (-1, side * side))
    offers = _pooled(_distance(ours, _at(other, points + motions)).reshape(len(flows), -1, side, side))
    offers, bar = offers.flatten(2)[:, None], TAKEN * _pooled(costs)
    # A hidden cell matches anything better than it does now. But its match is then a cell that is explained already.
    offers = offers.where(sound & (offers < sample(swap(bar), points + motions)), torch.inf).flatten(2)

    least = bar.flatten(2).scatter_reduce(2, cells, offers, "amin")
    # They are floats, since Apple's GPUs cannot reduce 64-bit integers before macOS 15.
    numbers = torch.arange(starts.shape[2], device=flows.device).to(least.dtype)
    numbers = numbers[:, None].expand(-1, side * side).flatten()
    winners = torch.where(offers == least.gather(2, cells), numbers, -1)
    winner = torch.full_like(least, -1).scatter_reduce(2, cells, winners, "amax").long()
    taken = motions[..., 0].gather(2, winner.clamp(min=0).expand(-1, 2, -1))
    return torch.where(winner < 0, flows.flatten(2), taken).view_as(flows)


def _pooled(costs: Tensor) -> Tensor:
    """A cell's own cost counts most, so that an edge stays where it is."""
    lengths = (costs + NOISE).sqrt()
    return lengths.lerp(local_mean(lengths, 3), 0.6)


def _around(points: Tensor, offsets: tuple[tuple[float, ...], ...]) -> Tensor:
    """N x 2 x K x 1 points, each at P offsets: N x 2 x K x P."""
    return points + constant(offsets, points)[:, None]


def _patches(image: Tensor, points: Tensor) -> Tensor:
    """N x K x D."""
    return _at(image, _around(points, PATCH)).permute(0, 2, 3, 1).flatten(2)


def _at(image: Tensor, points: Tensor) -> Tensor:
    return sample(image, 2 * points + 0.5)


def _distance(one: Tensor, two: Tensor) -> Tensor:
    gaps = one - two
    return (gaps * gaps).sum(1, keepdim=True)
