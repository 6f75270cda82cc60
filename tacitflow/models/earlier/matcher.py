"""One pass at one level of the pyramid: search near the flow, correct it, and take over a neighbour's where better."""

from functools import partial

import torch
from torch import Tensor, nn

from tacitflow.models.earlier.level import FEATURES, Level
from tacitflow.ops.image.filters import box_mean
from tacitflow.ops.image.layout import leading, swap
from tacitflow.ops.image.strips import in_strips
from tacitflow.ops.layers.activations import saturate
from tacitflow.ops.layers.blocks import Decoder, FilterBank
from tacitflow.ops.layers.convolution import Conv, Pointwise
from tacitflow.ops.layers.vectors import unit, unit_of_sum
from tacitflow.ops.matching.candidates import (
    Candidate,
    along_axes,
    along_diagonals,
    carried_on,
    choose,
    match_along,
    reach,
    with_tests,
)
from tacitflow.ops.matching.clues import ROUGHNESS_REACH, Evidence, clues, roughness, seen_along
from tacitflow.ops.matching.correlation import correlation
from tacitflow.ops.matching.search import NEAR_RADIUS, NEAR_REACH, WINDOW, near_search

DECODERS = {"small": (32, (1, 2, 4)), "medium": (64, (1, 2, 4, 1)), "large": (96, (1, 2, 4, 8, 2, 1))}
FAINT = 0.01  # of the frames' deviation; weaker texture is not raised to full strength
STILL = Candidate(of_near=0)
WIDE_RADIUS = 7  # cells


class Matcher(nn.Module):
    CONTEXT = 28  # channels of a level's context: a description, the texture's strength, and the colour
    STATE = 32  # channels that one pass hands to the next
    CANDIDATES = (Candidate(), *along_axes(1, 3, 8), *along_diagonals(2, 5), *carried_on(3, 8), STILL)
    # Gates for the step and the leap, and a residual; then logits, the weight of the tests, trust and appearance.
    HEAD = (1, 1, 2, len(CANDIDATES), 1, 1, 4)

    def __init__(self, size: str) -> None:
        super().__init__()
        self.bank = FilterBank(3, FEATURES)
        self.widen = Conv(FEATURES + 3, 32)
        self.widen.slope = 0
        self.narrow, self.probe = Pointwise(32, FEATURES), Pointwise(32, FEATURES)
        self.describe = Pointwise(32, 24, planar=True)
        self.sharpness = nn.Parameter(torch.tensor(1.0))
        self.decoder = Decoder(WINDOW + self.CONTEXT + self.STATE + 23, *DECODERS[size], sum(self.HEAD))
        with torch.no_grad():
            _, leap, _, logits, *_ = self.decoder.head.bias.split(self.HEAD)
            leap.fill_(-3)
            logits.copy_(torch.tensor([1.0] + [0] * 4 + [-0.5] * 20 + [-2]))
        self._encoding_reach = self.bank.reach + self.widen.reach

    def encode(self, image: Tensor, colour: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """At half the image's size, which is `colour`'s: the texture, its log strength, and a layer over both."""
        texture, strength = unit(self.bank(image), FAINT)
        return texture, strength.log() / 2, self.widen(texture, colour)

    def level(self, image: Tensor, colour: Tensor, count: int) -> Level:
        """For the first `count` frames of the batch."""
        parts = in_strips(partial(self._describe, count), [image, colour], self._encoding_reach, numbers=300)
        return Level(swap(image, count), swap(colour, count), *parts)

    def _describe(self, count: int, image: Tensor, colour: Tensor) -> list[Tensor]:
        texture, strength, hidden = self.encode(image, colour)
        probes, hidden = unit_of_sum(texture, self.probe(hidden), 0.1), leading(hidden, count)
        features = FEATURES * self.sharpness * unit_of_sum(leading(texture, count), self.narrow(hidden), 0.1)
        context = torch.cat([self.describe(hidden), leading(strength, count), colour[:count]], dim=1)
        return [features, context, leading(probes, count), swap(probes, count)]

    def forward(self, level: Level, flow: Tensor, opposite: Tensor, state: Tensor, wide: bool) -> tuple[Tensor, Tensor]:
        seen = seen_along(flow, level.other, level.other_colour, opposite)
        searched = NEAR_REACH + (WIDE_RADIUS - NEAR_RADIUS) * wide
        margin = max(self._encoding_reach + searched, ROUGHNESS_REACH) + self.decoder.reach
        given = [level.features, level.context, flow, state, *seen]
        flow, state, *choice = in_strips(partial(self._correct, wide), given, margin, numbers=700 if wide else 400)
        del seen, given
        tests = match_along(level.probes, level.other_probes, flow, self.CANDIDATES)
        given = [level.context, flow, tests, *choice]
        return in_strips(self._choose, given, margin=reach(self.CANDIDATES), numbers=150)[0], state

    def _correct(
        self, wide: bool, features: Tensor, context: Tensor, flow: Tensor, state: Tensor, *seen: Tensor
    ) -> list[Tensor]:
        """From what is `seen` of the other frame along the flow: a better flow, the state, and what `_choose` takes."""
        warped, colour, inside, mismatch = seen
        texture, strength, hidden = self.encode(warped, colour)
        theirs = unit_of_sum(texture, self.narrow(hidden), 0.1, inside)
        costs, step, peak = near_search(features, theirs)
        leap, lead = _wide_search(features, theirs, peak[:, 3:4]) if wide else [torch.zeros_like(step)] * 2
        found = Evidence(step, leap, lead, peak, roughness(flow), mismatch, strength, colour, context[:, -4:], inside)
        head, hidden = self.decoder([costs, context, state, clues(found)])

        gate, leaps, residual, *choice = head.split(self.HEAD, dim=1)
        step = residual.add(gate.sigmoid() * step, alpha=2)
        flow = flow + (step.lerp(leap.to(step.dtype), leaps.sigmoid() * (lead[:, :1] > 0)) if wide else step)
        return [flow, saturate(hidden[:, : self.STATE], 1.5), *choice]

    def _choose(self, context: Tensor, flow: Tensor, tests: Tensor, *choice: Tensor) -> list[Tensor]:
        logits, tested, trust, look = choice
        logits = with_tests(logits, tested, tests, 4)
        return [choose(flow, logits, 2 * trust, look + context[:, :4], self.CANDIDATES)]


@torch.no_grad()
def _wide_search(ours: Tensor, theirs: Tensor, near_best: Tensor) -> tuple[Tensor, Tensor]:
    """The offset of the best match, for what is small and fast; then its lead and its score. All are 0 nearby."""
    best, place = box_mean(correlation(ours, theirs, WIDE_RADIUS), 3).max(1, keepdim=True)
    side = 2 * WIDE_RADIUS + 1
    offset = torch.cat([place % side, place // side], dim=1).to(near_best.dtype) - WIDE_RADIUS
    beyond = offset.abs().amax(1, keepdim=True) > NEAR_RADIUS
    return offset * beyond, torch.cat([5 * (best - near_best), best], dim=1) * beyond
