"""The parts of generation 1: a smaller matcher, and a refiner that stops at half size."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tacitflow.models.earlier.level import FEATURES, Level
from tacitflow.models.earlier.presets import Preset
from tacitflow.ops.constants import constant
from tacitflow.ops.distances.census import to_grey
from tacitflow.ops.image.filters import box_mean, double, local_mean, pad_for_halving
from tacitflow.ops.image.layout import channels_last, swap
from tacitflow.ops.image.warp import lands_inside, warp
from tacitflow.ops.layers.blocks import Decoder, FilterBank
from tacitflow.ops.layers.convolution import Conv
from tacitflow.ops.layers.vectors import dot, soft_argmax, unit
from tacitflow.ops.matching.candidates import Candidate, along_axes, carried_on, match_along, neighbours
from tacitflow.ops.matching.correlation import correlation
from tacitflow.ops.matching.search import NEAR_RADIUS, WINDOW

DECODERS = {"small": (32, (1, 2, 4)), "medium": (48, (1, 2, 4, 1)), "large": (96, (1, 2, 4, 8, 2, 1))}
FAINT = 0.02  # of the frames' deviation; weaker texture is not raised to full strength


class Matcher(nn.Module):
    STATE = 16
    AROUND = (Candidate(), *along_axes(1, 3, 8))
    HEAD = (1, 2, 17, 1, 1, 4)  # gate, residual, a logit for each candidate, weight of the tests, trust, appearance

    def __init__(self, size: str) -> None:
        super().__init__()
        self.bank = FilterBank(3, FEATURES)
        self.widen = Conv(FEATURES, 32)
        self.narrow = nn.Conv2d(32, FEATURES, 1)
        self.describe = nn.Conv2d(32, 15, 1)
        self.sharpness = nn.Parameter(torch.tensor(1.0))
        self.decoder = Decoder(WINDOW + 16 + self.STATE + 15, *DECODERS[size], sum(self.HEAD))

    def encode(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        texture, strength = unit(self.bank(image), FAINT)
        hidden = self.widen(texture).relu()
        return unit(texture + self.narrow(hidden), 0.01)[0], hidden, strength

    def level(self, image: Tensor, colour: Tensor, _count: int) -> Level:
        features, hidden, strength = self.encode(image)
        context = torch.cat([self.describe(hidden), strength.log() / 2], dim=1)
        probes = unit(channels_last(features[:, :8].detach()), 0.01)[0]
        return Level(swap(image), swap(colour), features, context, probes, swap(probes))

    def forward(self, level: Level, flow: Tensor, opposite: Tensor, state: Tensor, wide: bool) -> tuple[Tensor, Tensor]:
        inside = lands_inside(flow)
        warped = channels_last(warp(level.other, 2 * double(flow, level.other.shape[-2:])))
        costs = correlation(FEATURES * level.features, self.encode(warped)[0] * inside, NEAR_RADIUS)
        step, peak = soft_argmax(self.sharpness * box_mean(costs, 3), 15)
        certainty = [peak[:, :3].asinh(), peak[:, 3:] / self.sharpness.detach()]
        mismatch = flow + warp(opposite, flow)
        shape = [(flow - local_mean(flow, side)).asinh() for side in (3, 9)]
        clues = [step, *certainty, *shape, mismatch.asinh(), unit(mismatch, 0.1)[1].log() / 2, inside]
        head, hidden = self.decoder([costs, level.context, state, torch.cat(clues, dim=1)])
        gate, residual, *rest = head.split(self.HEAD, dim=1)
        return self.mix(level, flow + 2 * gate.sigmoid() * step + residual, *rest), hidden[:, : self.STATE].tanh()

    def mix(self, level: Level, flow: Tensor, logits: Tensor, tested: Tensor, trust: Tensor, look: Tensor) -> Tensor:
        look = look + level.context[:, :4]
        around = neighbours(torch.cat([flow, trust, look], 1), [each.near for each in self.AROUND])
        near, far = around[:, :, 5:9], around[:, :, 9:]
        onward = near + (near - far) * constant((0.6, 0.6, -0.5, -0.5, -0.5, -0.5, -0.5), flow).view(1, 7, 1, 1, 1)
        flows, trusts, looks = torch.cat([around, onward], dim=2).split((2, 1, 4), dim=1)
        unlike = (looks - look[:, :, None]).square().sum(1)
        tests = box_mean(match_along(level.probes, level.other_probes, flow, [*self.AROUND, *carried_on(3, 8)]), 3)
        logits = 2 * logits + 2 * trusts[:, 0] - unlike + 8 * F.softplus(tested) * tests
        return (flows * logits.softmax(1)[:, None]).sum(2)


class Polisher(nn.Module):
    """A Lucas-Kanade step and a mix of neighbours, at half size."""

    AROUND = tuple(each.near for each in (Candidate(), *along_axes(1, 3)))
    WINDOWS = (3, 7)

    def __init__(self) -> None:
        super().__init__()
        self.bank = FilterBank(1, 8)
        self.brief = nn.Conv2d(Matcher.STATE, 8, 1)
        self.decoder = Decoder(8 + 8 + 13, 16, (1, 2), len(self.WINDOWS) + len(self.AROUND))

    def forward(self, pyramid: Sequence[Tensor], flow: Tensor, state: Tensor, _preset: Preset) -> list[Tensor]:
        greys, flow = to_grey(pyramid[0]), 2 * double(flow, pyramid[1].shape[-2:])
        grey, other, inside = greys[: len(flow)], swap(greys)[: len(flow)], lands_inside(flow)
        warped = warp(other, 2 * double(flow, other.shape[-2:]))
        (ours, strength), (theirs, _) = (unit(channels_last(self.bank(image)), FAINT) for image in (grey, warped))
        along_x, along_y = self.slopes(grey)
        gap, scale = ours - theirs, 2 / strength
        products = [dot(along_x, along_x), dot(along_y, along_y), dot(along_x, along_y)]
        terms = [product * scale**2 for product in products] + [dot(gap, each) * scale for each in (along_x, along_y)]
        misfit = dot(gap, gap)
        equations = channels_last(torch.cat(terms, dim=1) * (inside / (1 + 4 * misfit.detach())))
        steps = [_solve(box_mean(equations, side)) for side in self.WINDOWS]

        shape = [(2 * (flow - local_mean(flow, side))).asinh() for side in (3, 7)]
        firmness = equations[:, :2].detach().log1p()
        clues = [*(4 * step.detach() for step in steps), *shape, firmness, misfit.detach(), strength.log() / 2, inside]
        head, _ = self.decoder([ours, double(self.brief(state), flow.shape[-2:]), torch.cat(clues, dim=1)])
        for step, gate in zip(steps, head.split(1, dim=1), strict=False):
            flow = flow + gate.sigmoid() * step
        return [(neighbours(flow, self.AROUND) * (2 * head[:, len(steps) :]).softmax(1)[:, None]).sum(2)]

    def slopes(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """How the bank's responses change when its filters move one pixel to the right, and down."""
        kernels, padded = F.pad(self.bank.kernels(), [1] * 4), pad_for_halving(image, 3)
        along_x, along_y = (channels_last(kernels.roll(1, dim) - kernels.roll(-1, dim)) / 2 for dim in (3, 2))
        return channels_last(F.conv2d(padded, along_x, stride=2)), channels_last(F.conv2d(padded, along_y, stride=2))


def _solve(equations: Tensor) -> Tensor:
    """The damped least-squares step, from the channels xx, yy, xy, xt and yt."""
    xx, yy, xy, xt, yt = equations.contiguous().split(1, dim=1)
    xx, yy = xx + 0.05, yy + 0.05
    return (torch.cat([yy * xt - xy * yt, xx * yt - xy * xt], dim=1) / (xx * yy - xy * xy)).clamp(-1, 1)
