"""From the matcher's flow at a quarter of the frames' size to the answer: sharper edges, then sub-pixel accuracy."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tacitflow.models.tacit.encoder import FAINT
from tacitflow.models.tacit.matcher import FEATURES, STATE, Match
from tacitflow.ops.constants import constant
from tacitflow.ops.distances.census import LUMA
from tacitflow.ops.image.filters import box_mean, double, local_mean
from tacitflow.ops.image.layout import leading, shuffle_pixels, swap
from tacitflow.ops.image.spline import SPLINE_REACH, spline_pair
from tacitflow.ops.image.strips import in_strips
from tacitflow.ops.image.warp import full_precision, no_autocast, pixel_grid, sample
from tacitflow.ops.layers.activations import squash
from tacitflow.ops.layers.blocks import Decoder, FilterBank
from tacitflow.ops.layers.convolution import Pointwise, mix_channels
from tacitflow.ops.layers.vectors import unit
from tacitflow.ops.matching.candidates import (
    Candidate,
    along_axes,
    along_diagonals,
    choose,
    match_along,
    reach,
    with_tests,
)
from tacitflow.ops.matching.clues import ROUGHNESS_REACH, roughness
from tacitflow.ops.variational.constancy import constancy
from tacitflow.ops.variational.relax import chebyshev, differences, variational_step

WIDTH = 16
SLOWEST = 0.996  # see `chebyshev`
SLOPE_SIDE = 9  # of the square over which a flow's slope is taken

Greys = tuple[Tensor, Tensor]  # of the frames that have a flow, and of their others, as `constancy` takes them


class Sharp(NamedTuple):
    flow: Tensor
    hidden: Tensor  # the layer that chose it
    test: Tensor  # how well the flow before it matched


class Sharpener(nn.Module):
    """At half the frames' size, each pixel tests its neighbours' flows, which moves an edge to where it belongs."""

    CANDIDATES = (Candidate(), *along_axes(2, 5), *along_diagonals(2))
    HEAD = (len(CANDIDATES), 1, 1, 4)  # logits, the weight of the tests, trust and appearance

    def __init__(self) -> None:
        super().__init__()
        self.bank, self.brief = FilterBank(3, FEATURES), Pointwise(STATE, 8)
        self.decoder = Decoder(FEATURES + 8 + 8, WIDTH, (1, 2), sum(self.HEAD))
        with torch.no_grad():
            self.decoder.head.bias[0] = 1

    def forward(self, full: Tensor, half: Tensor, match: Match) -> Sharp:
        count, flow = match.flow.shape[0], 2 * double(match.flow.detach(), half.shape[2:])
        textures, strength, others = in_strips(partial(self._textures, count), [full, half], self.bank.reach, 40)
        tests = match_along(textures.detach(), others, flow, self.CANDIDATES)
        del others
        margin = ROUGHNESS_REACH + self.decoder.reach + reach(self.CANDIDATES)
        given = [flow, match.state, half[:count], textures, strength, tests]
        return Sharp(*in_strips(self._choose, given, (margin + 1) // 2, numbers=560))

    def _textures(self, count: int, full: Tensor, _half: Tensor) -> list[Tensor]:
        textures, strength = unit(self.bank(full), FAINT)
        return [leading(textures, count), leading(strength, count), swap(textures.detach(), count)]

    def _choose(
        self, flow: Tensor, state: Tensor, half: Tensor, textures: Tensor, strength: Tensor, tests: Tensor
    ) -> list[Tensor]:
        clues = [roughness(flow), strength.log() / 2, half]
        head, hidden = self.decoder([textures, double(self.brief(state), flow.shape[2:]), *clues])
        logits, tested, trust, look = head.split(self.HEAD, dim=1)
        chosen = choose(flow, with_tests(logits, tested, tests, 2), 2 * trust, look, self.CANDIDATES)
        return [chosen, hidden, box_mean(tests[:, :1].detach(), 3)]


class Refiner(nn.Module):
    """A variational step at half the frames' size. It learns that step's weights, and those of the steps after it."""

    def __init__(self) -> None:
        super().__init__()
        self.decoder = Decoder(WIDTH + 8, WIDTH, (1,), 4 + 3 * 4)
        self.upsampler = nn.Linear(2 * WIDTH, 2 * 4)
        for each in self.upsampler.parameters():
            nn.init.zeros_(each)

    def forward(self, half: Tensor, full: Tensor, sharp: Sharp, sweeps: int) -> tuple[Tensor, Tensor, Tensor]:
        """The flow at half size; then, as large as `full`, the same flow and the weights for `relax`."""
        flow = sharp.flow.detach()
        equations, misfit = constancy(*greys(half, flow.shape[0]), flow)
        margin = 1 + max(SLOPE_SIDE // 2, self.decoder.reach)
        given = [flow, sharp.hidden, sharp.test, equations, misfit, full]
        weights, diffs, finer, offsets = in_strips(self._weigh, given, margin, numbers=100)
        flow = _relaxed(sweeps, flow, equations, weights, diffs)
        del equations, misfit, weights, diffs, given
        # Learned offsets (Liu et al., ICCV 2023) keep each new pixel to its side of an edge.
        return flow, 2 * sample(flow, offsets.add(pixel_grid(offsets), alpha=0.5).sub_(0.25)), finer

    def _weigh(
        self, flow: Tensor, hidden: Tensor, test: Tensor, equations: Tensor, misfit: Tensor, full: Tensor
    ) -> list[Tensor]:
        diffs = differences(flow)
        head, last = self.decoder([hidden, equations[:, :2] / 8, misfit.log(), squash(8 * diffs), test])
        weights, gate, finer = head.split((3, 1, 12), dim=1)
        offsets = full_precision(mix_channels([hidden, last], self.upsampler.weight, self.upsampler.bias, planar=True))
        slopes = gate.sigmoid() * local_mean(diffs, SLOPE_SIDE)
        return [weights, diffs - slopes, *(shuffle_pixels(each, full.shape[2:]) for each in (finer, offsets))]


def greys(frames: Tensor, count: int) -> Greys:
    def split(both: Tensor) -> list[Tensor]:
        with no_autocast(both):
            own, other = spline_pair(mix_channels([both], constant((LUMA,), both), constant((0,), both), planar=True))
        return [own[:count], swap(other, count)]

    ours, theirs = in_strips(split, [full_precision(frames)], SPLINE_REACH, numbers=15)
    return ours, theirs


def relax(frames: Greys, flow: Tensor, weights: Tensor, sweeps: Sequence[int]) -> Tensor:
    """A variational step for each count of sweeps."""
    for count in sweeps:
        flow = _relaxed(count, flow, constancy(*frames, flow)[0], weights)
    return flow


def _relaxed(sweeps: int, *images: Tensor) -> Tensor:
    def step(flow: Tensor, equations: Tensor, weights: Tensor, diffs: Tensor | None = None) -> list[Tensor]:
        diffs = differences(flow) if diffs is None else diffs
        return [flow + variational_step(equations, weights, diffs, chebyshev(sweeps, SLOWEST))]

    return in_strips(step, images, margin=sweeps + 1, numbers=30)[0]
