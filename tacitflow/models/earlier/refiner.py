"""From the matcher's flow at a quarter of the frames' size to the answer: sharper edges, then sub-pixel accuracy."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tacitflow.models.earlier.level import FEATURES
from tacitflow.models.earlier.matcher import FAINT, Matcher
from tacitflow.models.earlier.presets import Preset
from tacitflow.ops.constants import constant
from tacitflow.ops.distances.census import LUMA
from tacitflow.ops.image.filters import box_mean, double, local_mean
from tacitflow.ops.image.layout import leading, shuffle_pixels, swap
from tacitflow.ops.image.spline import SPLINE_REACH, spline_pair
from tacitflow.ops.image.strips import in_strips
from tacitflow.ops.image.warp import full_precision, no_autocast, pixel_grid, sample, to_unit_square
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
from tacitflow.ops.variational.constancy import constancy, sampled_constancy
from tacitflow.ops.variational.relax import chebyshev, differences, variational_step

WIDTH = 16
SLOPE_SIDE = 9  # of the square over which a flow's slope is taken


class Refiner(nn.Module):
    CANDIDATES = (Candidate(), *along_axes(2, 5), *along_diagonals(2))
    CHOICE = (len(CANDIDATES), 1, 1, 4)  # logits, the weight of the tests, trust and appearance

    def __init__(self, fine: bool = False) -> None:
        super().__init__()
        self.fine = fine
        self.bank = FilterBank(3, FEATURES)
        self.brief = Pointwise(Matcher.STATE, 8)
        self.chooser = Decoder(FEATURES + 8 + 8, WIDTH, (1, 2), sum(self.CHOICE))
        self.weigher = Decoder(WIDTH + 8, WIDTH, (1,), 4 + 3 * 4)
        with torch.no_grad():
            self.chooser.head.bias[0] = 1
        if fine:
            self.upsampler = nn.Linear(2 * WIDTH, 2 * 4)
            for each in self.upsampler.parameters():
                nn.init.zeros_(each)

    def forward(self, pyramid: list[Tensor], flow: Tensor, state: Tensor, preset: Preset) -> list[Tensor]:
        """The flow at full size, and twice at half size. `pyramid` has both frames; `flow` may go one way only.

        Without gradients, it frees memory: `pyramid[0]` becomes the grey of the frames that have a flow.
        """
        count, half = flow.shape[0], pyramid[1]
        flow = 2 * double(flow, half.shape[-2:])
        textures, strength, others = in_strips(partial(self._textures, count), pyramid[:2], self.bank.reach, 40)
        greys = self.greys(pyramid[0], count)
        if not torch.is_grad_enabled():  # activation checkpointing calls this again, with the same list
            pyramid[0] = greys[0]
        tests = match_along(textures.detach(), others, flow, self.CANDIDATES)
        del others
        given = [flow, state, half[:count], textures, strength, tests]
        margin = ROUGHNESS_REACH + self.chooser.reach + reach(self.CANDIDATES)
        chosen, hidden, own_test = in_strips(self._choose, given, (margin + 1) // 2, numbers=560)
        del flow, textures, strength, tests, given

        equations, misfit = self._constancy(*self.greys(half, count), flow := chosen.detach())
        given = [flow, hidden, own_test, equations, misfit, pyramid[0]]
        margin = 1 + max(SLOPE_SIDE // 2, self.weigher.reach)
        weights, diffs, finer, *offsets = in_strips(self._weigh, given, margin, numbers=100)
        offsets = list(offsets)  # to the compiler of torch 2.11, a starred name is a tuple
        del hidden, own_test, given
        step = partial(_relaxed, chebyshev(preset.half_sweeps, preset.slowest))
        (relaxed,) = in_strips(step, [flow, equations, weights, diffs], preset.half_sweeps + 1, numbers=30)
        del equations, misfit, weights, diffs

        flow = self.relax(
            greys, _upsampled(relaxed, finer.shape[-2:], offsets), finer, preset.full_sweeps, preset.slowest
        )
        return [flow, relaxed, chosen]

    def _textures(self, count: int, full: Tensor, _half: Tensor) -> list[Tensor]:
        """Those of the first `count` frames, their strength, and those of their others."""
        textures, strength = unit(self.bank(full), FAINT)
        return [leading(textures, count), leading(strength, count), swap(textures.detach(), count)]

    def _choose(
        self, flow: Tensor, state: Tensor, half: Tensor, textures: Tensor, strength: Tensor, tests: Tensor
    ) -> list[Tensor]:
        """The best of the neighbours' flows, the hidden layer that chose it, and how well a pixel's own flow did."""
        clues = [roughness(flow), strength.log() / 2, half]
        head, hidden = self.chooser([textures, double(self.brief(state), flow.shape[-2:]), *clues])
        logits, tested, trust, look = head.split(self.CHOICE, dim=1)
        chosen = choose(flow, with_tests(logits, tested, tests, 2), 2 * trust, look, self.CANDIDATES)
        return [chosen, hidden, box_mean(tests[:, :1].detach(), 3)]

    def _weigh(
        self, flow: Tensor, hidden: Tensor, test: Tensor, equations: Tensor, misfit: Tensor, full: Tensor
    ) -> list[Tensor]:
        """The weights and differences of the step at half size; then, as large as `full`, weights and any offsets."""
        diffs = differences(flow)
        head, last = self.weigher([hidden, equations[:, :2] / 8, misfit.log(), squash(8 * diffs), test])
        weights, gate, *finer = head.split((3, 1, 12), dim=1)
        slopes = gate.sigmoid() * local_mean(diffs, SLOPE_SIDE)
        if self.fine:
            offsets = mix_channels([hidden, last], self.upsampler.weight, self.upsampler.bias, planar=True)
            finer = [*finer, full_precision(offsets)]
        return [weights, diffs - slopes, *(shuffle_pixels(each, full.shape[-2:]) for each in finer)]

    def relax(
        self, greys: Sequence[Tensor], flow: Tensor, weights: Tensor, sweeps: Sequence[int], slowest: float
    ) -> Tensor:
        """A variational step for each count of sweeps."""
        own, other = greys
        for count in sweeps:
            step = partial(_relaxed, chebyshev(count, slowest))
            (flow,) = in_strips(step, [flow, self._constancy(own, other, flow)[0], weights], count + 1, numbers=30)
        return flow

    def _constancy(self, own: Tensor, other: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
        if self.fine:
            return constancy(own, other, flow)
        return sampled_constancy(own, partial(_bicubic, other), flow.detach())

    def greys(self, frames: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The grey of the first `count` frames and of their others, as `constancy` takes them."""

        def split(both: Tensor) -> list[Tensor]:
            with no_autocast(both):
                grey = mix_channels([both], constant((LUMA,), both), constant((0,), both), planar=True)
            own, other = spline_pair(grey) if self.fine else (grey, grey)
            return [own[:count], swap(other, count)]

        ours, theirs = in_strips(split, [full_precision(frames)], SPLINE_REACH, numbers=15)
        return ours, theirs


def _bicubic(image: Tensor, points: Tensor) -> Tensor:
    grid = to_unit_square(points, image)
    return F.grid_sample(image.to(grid.dtype), grid, "bicubic", "border", align_corners=False)


def _relaxed(
    omegas: Sequence[float], flow: Tensor, equations: Tensor, weights: Tensor, diffs: Tensor | None = None
) -> list[Tensor]:
    return [flow + variational_step(equations, weights, differences(flow) if diffs is None else diffs, omegas)]


def _upsampled(flow: Tensor, size: Sequence[int], offsets: list[Tensor]) -> Tensor:
    """Learned offsets (Liu et al., ICCV 2023) keep each new pixel to its side of an edge. It takes and frees them."""
    if not offsets:
        return 2 * double(flow, size)
    grid = pixel_grid(offsets[0]) - 0.5
    return 2 * sample(flow, offsets.pop().add(grid, alpha=0.5))
