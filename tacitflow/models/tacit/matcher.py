"""Local matching at one level: search near the flow, correct it, and take over a neighbour's where that is better."""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tacitflow.models.network import Choice
from tacitflow.models.tacit.encoder import FAINT
from tacitflow.ops.image.filters import box_mean
from tacitflow.ops.image.layout import leading, swap
from tacitflow.ops.image.strips import in_strips
from tacitflow.ops.image.warp import reversed_flow, warp
from tacitflow.ops.layers.activations import saturate, squash
from tacitflow.ops.layers.blocks import Decoder, FilterBank
from tacitflow.ops.layers.convolution import Conv, Pointwise
from tacitflow.ops.layers.vectors import log_length, unit, unit_of_sum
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
from tacitflow.ops.matching.far_matches import far_matches
from tacitflow.ops.matching.search import NEAR_REACH, WINDOW, near_search

FEATURES = 16  # channels of a descriptor
CONTEXT = 28  # channels: a description, the texture's strength, and the colour
STATE = 32  # channels that one pass hands to the next


class Level(NamedTuple):
    """What the passes at one level share."""

    image: Tensor  # at twice the grid's size
    other_image: Tensor
    colour: Tensor  # the same at the grid's size
    other_colour: Tensor
    descriptors: Tensor
    context: Tensor
    probes: Tensor  # descriptors to test the neighbours' flows with
    other_probes: Tensor
    other_learned: Tensor  # the encoder's share of the other frame's descriptors


class Match(NamedTuple):
    flow: Tensor
    state: Tensor


class Matcher(nn.Module):
    CANDIDATES = (Candidate(), *along_axes(1, 3, 8), *along_diagonals(2, 5), *carried_on(3, 8), Candidate(of_near=0))
    # The step's gate, the leap's logit and a residual; then logits, the weight of the tests, trust and appearance.
    HEAD = (1, 1, 2, len(CANDIDATES), 1, 1, 4)

    def __init__(self, features: int) -> None:
        """For a level at which the encoder has so many channels."""
        super().__init__()
        self.bank = FilterBank(3, FEATURES)
        self.widen = Conv(FEATURES + 3, 32)
        self.widen.slope = 0
        self.narrow, self.probe = Pointwise(32, FEATURES), Pointwise(32, FEATURES)
        self.describe = Pointwise(32, 24, planar=True)
        self.learned, self.learned_context = Pointwise(features, FEATURES), Pointwise(features, 24, planar=True)
        self.sharpness = nn.Parameter(torch.tensor(1.0))
        self.decoder = Decoder(WINDOW + CONTEXT + STATE + 23 + STATE + 3 + 5, 64, (1, 2, 4, 1), sum(self.HEAD))
        with torch.no_grad():
            _, leap, _, logits, *_ = self.decoder.head.bias.split(self.HEAD)
            leap.fill_(-2)
            logits.copy_(torch.tensor([1.0] + [0] * 4 + [-0.5] * 20 + [-2]))
        self._encoding_reach = self.bank.reach + self.widen.reach

    def level(self, image: Tensor, colour: Tensor, features: Tensor, count: int) -> Level:
        """For the first `count` frames of the batch. `image` is twice as large as `colour` and `features`."""
        parts = in_strips(partial(self._describe, count), [image, colour, features], self._encoding_reach, numbers=350)
        return Level(image[:count], swap(image, count), colour[:count], swap(colour, count), *parts)

    def forward(self, level: Level, now: Match, coarse: Match) -> tuple[Match, Choice]:
        """`coarse` is what the coarse stage found, to which it can hold on where the texture misleads."""
        flow = now.flow.detach()
        seen = seen_along(flow, level.other_image, level.other_colour, backward_flow(level, flow))
        leap, tested = _far_proposal(level, flow, *seen[1:3])
        given = [level.descriptors, level.context, flow, now.state, *coarse, warp(level.other_learned, flow)]
        margin = max(self._encoding_reach + NEAR_REACH, ROUGHNESS_REACH) + self.decoder.reach
        step, leaps, state, *logits = in_strips(self._correct, [*given, *seen, leap, tested], margin, numbers=700)
        del seen, given
        choice = Choice(flow[:, None] + torch.stack([step, leap], dim=1), F.pad(leaps, (0, 0, 0, 0, 1, 0)))
        flow = choice.taken()
        tests = match_along(level.probes, level.other_probes, flow, self.CANDIDATES)
        (flow,) = in_strips(self._choose, [level.context, flow, tests, *logits], reach(self.CANDIDATES), numbers=150)
        return Match(flow, state), choice

    def _encode(self, image: Tensor, colour: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """At half the image's size, which is `colour`'s: the texture, its log strength, and a layer over both."""
        texture, strength = unit(self.bank(image), FAINT)
        return texture, strength.log() / 2, self.widen(texture, colour)

    def _describe(self, count: int, image: Tensor, colour: Tensor, features: Tensor) -> list[Tensor]:
        (texture, strength, hidden), learned = self._encode(image, colour), self.learned(features)
        texture = texture + learned
        probes, hidden = unit_of_sum(texture, self.probe(hidden), 0.1), leading(hidden, count)
        descriptors = FEATURES * self.sharpness * unit_of_sum(leading(texture, count), self.narrow(hidden), 0.1)
        description = self.describe(hidden) + self.learned_context(leading(features, count))
        context = torch.cat([description, leading(strength, count), colour[:count]], dim=1)
        return [descriptors, context, leading(probes, count), swap(probes, count), swap(learned, count)]

    def _correct(self, ours: Tensor, context: Tensor, flow: Tensor, state: Tensor, *rest: Tensor) -> list[Tensor]:
        """From what is seen of the other frame: a step, the leap's logit, the state, and what `_choose` takes."""
        coarse_flow, coarse_state, learned, warped, colour, inside, mismatch, leap, tested = rest
        texture, strength, hidden = self._encode(warped, colour)
        theirs = unit_of_sum(texture + learned, self.narrow(hidden), 0.1, inside)
        costs, step, peak = near_search(ours, theirs)
        far, own = (squash(leap), tested[:, :2]), context[:, -4:]
        found = clues(Evidence(step, *far, peak, roughness(flow), mismatch, strength, colour, own, inside))
        more = torch.cat([squash(coarse_flow - flow), log_length(flow), tested[:, 2:]], dim=1)
        head, hidden = self.decoder([costs, context, state, found, coarse_state, more])

        gate, leaps, residual, *logits = head.split(self.HEAD, dim=1)
        return [residual.add(gate.sigmoid() * step, alpha=2), leaps, saturate(hidden[:, :STATE], 1.5), *logits]

    def _choose(self, context: Tensor, flow: Tensor, tests: Tensor, *choice: Tensor) -> list[Tensor]:
        logits, tested, trust, look = choice
        logits = with_tests(logits, tested, tests, 4)
        return [choose(flow, logits, 2 * trust, look + context[:, :4], self.CANDIDATES)]


@torch.no_grad()
def _far_proposal(level: Level, flow: Tensor, colour: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
    """A leap to a far match, and seven clues to its worth. `colour` is the other frame's, along the flow."""
    misfit = unit(level.colour - colour, 0.05)[1]
    leap, *found = far_matches(level.image, level.other_image, flow, box_mean(misfit, 3) * inside)
    after = unit(level.colour - warp(level.other_colour, flow + leap), 0.05)[1]
    alike = match_along(level.probes, level.other_probes, flow + leap, (Candidate(),))
    return leap, torch.cat([*found, log_length(leap), misfit.log() / 2 + 1, (misfit / after).log(), alike], dim=1)


@torch.no_grad()
def backward_flow(level: Level, flow: Tensor) -> Tensor:
    """Without a second pass: where several cells land on one place, it is that of the one that matches best.

    So a cell that the backward flow does not lead back to is probably hidden.
    """
    return reversed_flow(flow, (6 * match_along(level.probes, level.other_probes, flow, (Candidate(),))).exp())
