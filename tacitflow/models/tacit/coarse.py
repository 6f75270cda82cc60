"""The coarse stage: it sees the whole frame on a grid of 16 px, and hands its flow over on a grid of 8 px.

It is told how a flow varies and how long it is, but never its direction.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tacitflow.models.network import Choice
from tacitflow.models.tacit.encoder import WIDTHS, Features
from tacitflow.ops.image.filters import box_mean, double
from tacitflow.ops.image.layout import corner, leading, swap
from tacitflow.ops.image.warp import lands_inside, splat_ones, warp
from tacitflow.ops.layers.activations import saturate, squash
from tacitflow.ops.layers.blocks import Decoder
from tacitflow.ops.layers.convolution import Pointwise, Residual
from tacitflow.ops.layers.vectors import dot, log_length, soft_argmax, unit
from tacitflow.ops.matching.all_pairs import Peak, best_matches, mutual_matches
from tacitflow.ops.matching.candidates import (
    Candidate,
    along_axes,
    along_diagonals,
    carried_on,
    choose,
    match_along,
    with_tests,
)
from tacitflow.ops.matching.clues import roughness
from tacitflow.ops.matching.correlation import correlation
from tacitflow.ops.matching.search import SHARPNESS

DESCRIPTOR, CONTEXT, STATE, CLUES = 64, 64, 64, 17  # channels
RADIUS = 3  # cells, of the local search
HANDED_OVER = 32  # channels of the state that goes with the flow


class Start(NamedTuple):
    """What the coarse stage finds."""

    estimates: list[Tensor]  # from the last to the first; the last one is at an eighth of the frames' size
    state: Tensor  # at that size too
    matches: Tensor  # as in `Flows`
    choices: list[Choice]


class Grid(NamedTuple):
    """What all passes share."""

    ours: Tensor  # unit descriptors
    theirs: Tensor
    context: Tensor
    peaks: list[Peak]  # the two best matches anywhere
    clues: Tensor  # about standing still, and about those matches


class CoarseStage(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.describe = Pointwise(WIDTHS[2], DESCRIPTOR)
        self.log_sharpness, self.log_falloff = nn.Parameter(torch.tensor(2.7)), nn.Parameter(torch.tensor(-1.0))
        self.context = nn.Sequential(Pointwise(WIDTHS[2] + CLUES, CONTEXT), Residual(CONTEXT), Residual(CONTEXT, 2))
        self.update, self.upsample = Update(), Upsampler()

    def forward(self, features: Features, count: int, passes: int) -> Start:
        """For the first `count` frames of a batch that holds the first frames and then the second ones."""
        descriptors = unit(self.describe(features.sixteenth), 0.1)[0]
        ours, theirs = leading(descriptors, count), swap(descriptors, count)
        matches = mutual_matches(self.log_sharpness.exp() * ours, theirs, self.log_falloff.exp())
        peaks, clues = best_matches(matches, 2), [dot(ours, theirs)]
        for flow, chance in peaks:
            similar = dot(ours, warp(theirs, flow))
            clues += [chance.exp(), squash(chance) / 2, similar, log_length(flow), roughness(flow)]
        known = torch.cat(clues, dim=1)
        context = self.context(torch.cat([leading(features.sixteenth, count), known], dim=1))

        grid, flows, state = Grid(ours, theirs, context, peaks, known), [peaks[0].flow], torch.zeros_like(context)
        choices = []
        for _ in range(passes):
            flow, state, choice = self.update(grid, flows[0].detach(), state)
            choices.append(choice)
            flows.insert(0, flow)
        flow, state = self.upsample(features.eighth, flows[0].detach(), state)
        return Start([flow, *flows[:-1]], state, matches, choices)


class Update(nn.Module):
    """One pass. A cell mixes its flow after a local search, its two best matches, and zero; then its neighbours'.

    The second match is for a small fast object, whose surroundings match best where they were.
    """

    NEIGHBOURS = (Candidate(), *along_axes(1, 2, 5), *along_diagonals(1, 3), *carried_on(1, 3))
    # The step's gate, the mix's logits and a residual; then logits, the weight of the tests, trust and appearance.
    HEAD = (1, 4, 2, len(NEIGHBOURS), 1, 1, 4)

    def __init__(self) -> None:
        super().__init__()
        self.decoder = Decoder((2 * RADIUS + 1) ** 2 + CONTEXT + STATE + CLUES + 20, 96, (1, 2, 4, 1), sum(self.HEAD))
        with torch.no_grad():
            _, mix, _, logits, *_ = self.decoder.head.bias.split(self.HEAD)
            mix.fill_(-1)[0] = 0.3
            logits.fill_(-1)[0] = 1

    def forward(self, grid: Grid, flow: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Choice]:
        inside = lands_inside(flow)
        costs = DESCRIPTOR * correlation(grid.ours, warp(grid.theirs, flow) * inside, RADIUS)
        step, peak = soft_argmax(costs.lerp(box_mean(costs, 3), 0.5), SHARPNESS)
        crowding = warp(splat_ones(flow), flow) - 1  # over 0 where a cell hides another, or is hidden
        clues = [step, squash(peak), roughness(flow), log_length(flow), inside, squash(crowding)]
        for each in grid.peaks:
            clues += [squash(each.flow - flow) / 2, log_length(each.flow - flow)]
        head, hidden = self.decoder([costs, grid.context, state, grid.clues, torch.cat(clues, dim=1)])

        gate, mix, residual, logits, tested, trust, look = head.split(self.HEAD, dim=1)
        proposals = [flow + 2 * gate.sigmoid() * step, *(each.flow for each in grid.peaks), torch.zeros_like(flow)]
        choice = Choice(torch.stack(proposals, dim=1), mix)
        flow = choice.taken() + residual / 2
        tests = match_along(grid.ours, grid.theirs, flow, self.NEIGHBOURS)
        flow = choose(flow, with_tests(logits, tested, tests, 2), trust, look, self.NEIGHBOURS)
        return flow, saturate(hidden[:, :STATE], 1.5), choice


class Upsampler(nn.Module):
    """Each cell of the finer grid tests the flows of the coarse cells around it, so edges and small objects survive."""

    NEIGHBOURS = (Candidate(), *along_axes(1, 3), *along_diagonals(1, 3))
    HEAD = (len(NEIGHBOURS), 1, 1, 4)

    def __init__(self) -> None:
        super().__init__()
        self.probe, self.brief = Pointwise(WIDTHS[1], 32), Pointwise(STATE, 32)
        self.decoder = Decoder(WIDTHS[1] + 32 + len(self.NEIGHBOURS) + 4, HANDED_OVER, (1, 2), sum(self.HEAD))
        with torch.no_grad():  # these logits mix as bilinear upsampling does
            self.decoder.head.bias[: self.HEAD[0]] = torch.tensor([0.7] + [0.35] * 4 + [-2] * 4 + [0] * 4 + [-2] * 4)

    def forward(self, features: Tensor, flow: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        count, (height, width) = flow.shape[0], features.shape[2:]
        probes = unit(self.probe(features), 0.1)[0]
        flow = 2 * corner(F.interpolate(flow, scale_factor=2.0), (height, width))
        tests = match_along(leading(probes, count), swap(probes, count), flow, self.NEIGHBOURS)
        state = double(self.brief(state), (height, width))
        head, hidden = self.decoder([leading(features, count), state, tests, roughness(flow)])
        logits, tested, trust, look = head.split(self.HEAD, dim=1)
        logits = 2 * torch.addcmul(logits, 4 * F.softplus(tested), tests)
        return choose(flow, logits, 2 * trust, look, self.NEIGHBOURS), saturate(hidden, 1.5)
