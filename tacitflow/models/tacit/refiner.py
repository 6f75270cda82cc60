"""From the matcher's flow at a quarter of the frames' size to the answer: sharper edges, then sub-pixel accuracy."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tacitflow.models.tacit.matcher import FAINT, Matcher
from tacitflow.models.tacit.parts import FEATURES, Decoder, FilterBank, squash
from tacitflow.models.tacit.presets import Preset
from tacitflow.ops.constants import constant
from tacitflow.ops.distances.census import LUMA
from tacitflow.ops.image.filters import box_mean, double, local_mean
from tacitflow.ops.image.layout import leading, swap
from tacitflow.ops.image.spline import spline_pair
from tacitflow.ops.image.warp import full_precision, no_autocast, pixel_grid, sample
from tacitflow.ops.layers.convolution import Pointwise, mix_channels
from tacitflow.ops.layers.vectors import unit
from tacitflow.ops.matching.candidates import Candidate, along_axes, along_diagonals, choose, match_along
from tacitflow.ops.variational.constancy import constancy
from tacitflow.ops.variational.relax import chebyshev, differences, variational_step

WIDTH = 16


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

    def forward(self, pyramid: Sequence[Tensor], flow: Tensor, state: Tensor, preset: Preset) -> list[Tensor]:
        """The flow at full size, and twice at half size. `pyramid` has both frames; `flow` may go one way only."""
        full, half = pyramid[:2]
        count, size = len(flow), half.shape[-2:]
        flow = 2 * double(flow, size)
        textures, strength = unit(self.bank(full), FAINT)
        shape = squash(torch.cat([2 * (flow - local_mean(flow, side)) for side in (3, 9)], dim=1))
        clues = torch.cat([shape, leading(strength, count).log() / 2, half[:count]], dim=1)
        head, hidden = self.chooser([leading(textures, count), double(self.brief(state), size), clues])
        logits, tested, trust, look = head.split(self.CHOICE, dim=1)
        probes = textures.detach()
        tests = box_mean(match_along(leading(probes, count), swap(probes, count), flow, self.CANDIDATES), 3)
        chosen = choose(
            flow, 2 * torch.addcmul(logits, 2 * F.softplus(tested), tests), 2 * trust, look, self.CANDIDATES
        )

        flow = chosen.detach()
        equations, misfit = constancy(*self._grey(half, count), flow, self.fine)
        diffs = differences(flow)
        clues = torch.cat([equations[:, :2] / 8, misfit.log(), squash(8 * diffs), tests[:, :1].detach()], dim=1)
        head, last = self.weigher([hidden, clues])
        weights, gate, finer = head.split((3, 1, 12), dim=1)
        slopes = gate.sigmoid() * local_mean(diffs, 9)
        omegas = chebyshev(preset.half_sweeps, preset.slowest)
        relaxed = flow + variational_step(equations, weights, diffs - slopes, omegas)

        size = full.shape[-2:]
        flow = 2 * (self._upsampled(relaxed, [hidden, last], size) if self.fine else double(relaxed, size))
        weights = F.pixel_shuffle(finer, 2)[..., : size[0], : size[1]]
        return [self.relax(full, flow, weights, preset.full_sweeps, preset.slowest), relaxed, chosen]

    def relax(self, frames: Tensor, flow: Tensor, weights: Tensor, sweeps: Sequence[int], slowest: float) -> Tensor:
        """A variational step for each count of sweeps."""
        grey = self._grey(frames, len(flow))
        for count in sweeps:
            equations = constancy(*grey, flow, self.fine)[0]
            flow = flow + variational_step(equations, weights, differences(flow), chebyshev(count, slowest))
        return flow

    def _upsampled(self, flow: Tensor, hidden: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        """Each new pixel is read at a learned offset (Liu et al., ICCV 2023), so it can keep to its side of an edge."""
        offsets = full_precision(mix_channels(hidden, self.upsampler.weight, self.upsampler.bias, planar=True))
        offsets = F.pixel_shuffle(offsets, 2)[..., : size[0], : size[1]]
        return sample(flow, offsets.add(pixel_grid(offsets) - 0.5, alpha=0.5))

    def _grey(self, frames: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The first `count` frames and their others, as `constancy` takes them."""
        frames = full_precision(frames)
        with no_autocast(frames):
            grey = mix_channels([frames], constant((LUMA,), frames), constant((0,), frames), planar=True)
        own, other = spline_pair(grey) if self.fine else (grey, grey)
        return own[:count], swap(other, count)
