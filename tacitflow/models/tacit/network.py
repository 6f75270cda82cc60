"""The way of a pair through the network, and the coarse stage as a network of its own, which trains first."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tacitflow.config.registry import MODELS
from tacitflow.config.schema import ModelConfig
from tacitflow.models.network import AdjustableNetwork, Choice, Flows
from tacitflow.models.tacit.coarse import CoarseStage
from tacitflow.models.tacit.encoder import WIDTHS, Encoder
from tacitflow.models.tacit.matcher import Match, Matcher, backward_flow
from tacitflow.models.tacit.refiner import Refiner, Sharpener, greys, relax
from tacitflow.models.tacit.uncertainty import Hints, UncertaintyHead
from tacitflow.ops.image.filters import double, halve, shrink_to
from tacitflow.ops.image.layout import channels_last, leading
from tacitflow.ops.image.standardize import standardize
from tacitflow.ops.image.warp import resize_flow

MOST_CELLS = 104  # on the two sides of the coarse grid together; so its cells are 16 px wide up to 1,664 px


class Preset(NamedTuple):
    coarse: int  # passes of the coarse stage
    passes: tuple[int, int]  # of the matchers, at an eighth and at a quarter of the frames' size
    half_sweeps: int  # of the variational step at half size
    full_sweeps: tuple[int, ...]  # of each such step at full size
    larger_sweeps: tuple[int, ...] = ()  # for each, the network sees halved frames, and a step at their size follows


PRESETS = {
    "fast": Preset(3, (1, 1), 24, (16,), larger_sweeps=(20,)),
    "default": Preset(4, (2, 1), 48, (20, 20)),
    "best": Preset(6, (3, 2), 80, (32, 32, 32)),
}


class TacitConfig(ModelConfig):
    pyramid: ClassVar = True


@MODELS.register("tacit", TacitConfig)
class Tacit(AdjustableNetwork):
    presets = PRESETS
    wants_alignment = True
    gives_uncertainty = True

    def __init__(self, config: TacitConfig) -> None:
        super().__init__()
        self.encoder, self.coarse = Encoder(), CoarseStage()
        self.eighth, self.quarter = Matcher(WIDTHS[1]), Matcher(WIDTHS[0])
        self.sharpener, self.refiner, self.uncertainty = Sharpener(), Refiner(), UncertaintyHead()
        self.use_preset("default")

    def drop_untrained(self) -> None:
        """A recipe without self-teaching or known motion leaves the uncertainty's last layer at zero."""
        self.gives_uncertainty = bool(self.uncertainty.decoder.head.weight.any())

    def forward(self, first: Tensor, second: Tensor, both_ways: bool = False, uncertainty: bool = True) -> Flows:
        """The answer, then every estimate on the way to it, from the last to the first."""
        count, preset = (1 + both_ways) * first.shape[0], PRESETS["default"] if self.training else self.preset
        levels = 1 + len(preset.larger_sweeps)
        half = halve(_pyramid(first, second, levels)[0][-1])
        so_far, match, hints = self._match(half, count, preset, uncertainty and self.gives_uncertainty)

        pyramid, contrast = _pyramid(first, second, levels)  # made again, as matching needs the memory
        sharp = self.sharpener(pyramid[-1], half, match)
        frames = greys(pyramid.pop(), count)
        relaxed, flow, weights = self.refiner(half, frames[0], sharp, preset.half_sweeps)
        estimates = [relaxed, sharp.flow, *so_far.forward]
        del sharp
        flow = relax(frames, flow, weights, preset.full_sweeps)
        scales = [self.uncertainty(half, flow, match, hints)] if hints else []

        for image, sweeps in zip(reversed(pyramid), preset.larger_sweeps, strict=True):
            flow, *scales = (2 * double(each, _size(image)) for each in (flow, *scales))
            weights = double(weights, _size(image))
            flow = relax(greys(image, count), flow, weights, [sweeps])
        flow = leading(contrast, count) * flow  # on a blank pair, the network would answer with its biases
        return _by_direction(so_far._replace(forward=[flow, *estimates], uncertainty=scales), both_ways)

    def _match(self, half: Tensor, count: int, preset: Preset, uncertainty: bool) -> tuple[Flows, Match, Hints | None]:
        """The estimates down to a quarter of the size, the last match, and any hints for the uncertainty."""
        quarter = halve(half)
        eighth, features, shrunk = halve(quarter), self.encoder(half), shrink_to(half, 8 * MOST_CELLS)
        overview = features if shrunk is half else self.encoder(shrunk)
        estimates, state, matches, choices = self.coarse(overview, count, preset.coarse)
        state = F.interpolate(state, _size(eighth), mode="bilinear")
        coarse = Match(resize_flow(estimates[0].detach(), _size(eighth)), state)
        match = Match(coarse.flow, torch.zeros_like(state))

        level = self.eighth.level(quarter, eighth, features.eighth, count)
        for _ in range(preset.passes[0]):
            match, choice = self.eighth(level, match, coarse)
            estimates, choices = [match.flow, *estimates], [*choices, choice]

        level = self.quarter.level(half, quarter, features.quarter, count)
        del features, overview
        match, coarse = _doubled(match, _size(quarter)), _doubled(coarse, _size(quarter))
        for _ in range(preset.passes[1]):
            match, choice = self.quarter(level, match, coarse)
            estimates, choices = [match.flow, *estimates], [*choices, choice]
        hints = Hints(coarse, backward_flow(level, match.flow)) if uncertainty else None
        return Flows(estimates, matches=[matches], choices=choices), match, hints


@MODELS.register("tacit_coarse", TacitConfig)
class CoarseNetwork(nn.Module):
    """Without the fine levels, a sample costs a third as much."""

    def __init__(self, config: TacitConfig) -> None:
        super().__init__()
        self.encoder, self.coarse = Encoder(), CoarseStage()

    def forward(self, first: Tensor, second: Tensor, both_ways: bool = False) -> Flows:
        half = shrink_to(_pyramid(first, second, 2)[0][1], 8 * MOST_CELLS)
        start = self.coarse(self.encoder(half), (1 + both_ways) * first.shape[0], PRESETS["default"].coarse)
        flow = resize_flow(start.estimates[0].detach(), _size(first))
        return _by_direction(Flows([flow, *start.estimates], (), (), [start.matches], start.choices), both_ways)


def _pyramid(first: Tensor, second: Tensor, levels: int) -> tuple[list[Tensor], Tensor]:
    """The standardised frames in one batch, from their own size down; and their contrast."""
    frames, contrast = standardize(first, second)
    pyramid = [channels_last(frames)]
    while len(pyramid) < levels:
        pyramid.append(halve(pyramid[-1]))
    return pyramid, contrast


def _by_direction(flows: Flows, both_ways: bool) -> Flows:
    """From one batch that may hold both directions. Only the flows are given for the backward one."""
    if not both_ways:
        return flows
    forward, backward = zip(*(each.chunk(2) for each in flows.forward), strict=True)
    scales, matches = (_forward_halves(each) for each in (flows.uncertainty, flows.matches))
    return Flows(forward, backward, scales, matches, [Choice(*_forward_halves(each)) for each in flows.choices])


def _forward_halves(batches: Sequence[Tensor]) -> list[Tensor]:
    return [each.chunk(2)[0] for each in batches]


def _size(image: Tensor) -> tuple[int, int]:
    return image.shape[2], image.shape[3]


def _doubled(match: Match, size: tuple[int, int]) -> Match:
    return Match(2 * double(match.flow.detach(), size), double(match.state, size))
