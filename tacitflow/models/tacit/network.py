"""The way of a pair through the pyramid.

One matcher serves every level, up to a quarter of the frames' size, so what it learns on small crops carries over to
large motion. It never sees the flow itself, only how it varies, so all speeds are treated alike.
"""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from tacitflow.config.schema import ModelConfig
from tacitflow.models.network import Flows
from tacitflow.models.smoother import Smoother
from tacitflow.models.tacit.backdrop import backdrop
from tacitflow.models.tacit.far_search import far_search
from tacitflow.models.tacit.fusion import Fusion, Hypothesis
from tacitflow.models.tacit.global_search import Alignment, find_alignment
from tacitflow.models.tacit.matcher import Matcher
from tacitflow.models.tacit.parts import Level
from tacitflow.models.tacit.presets import FINE_PRESETS, PRESETS, Preset
from tacitflow.models.tacit.refiner import Refiner
from tacitflow.models.tacit.uncertainty import UncertaintyHead
from tacitflow.ops.constants import constant
from tacitflow.ops.image.filters import double, halve
from tacitflow.ops.image.layout import channels_last, leading, swap
from tacitflow.ops.image.warp import full_precision, no_autocast
from tacitflow.ops.reference import known_to_be_empty

SMALLEST_GRID = 6  # cells on the shorter side of the coarsest level
RESTART_GRID = 16  # the second hypothesis starts at the coarsest level that has as many
RESTART_PASSES = 2
LAST_WEIGHTS = (0.3, 0, 0)  # logits, as `variational_step` takes them, for a preset's `last_sweeps`
TINY = 48  # pixels; frames with a shorter side leave the matcher too few cells, and are enlarged outside training

Passes = Annotated[int, Field(ge=1, le=16)]


class TacitConfig(ModelConfig):
    generation: Literal[1, 2] = 1
    size: Literal["small", "medium", "large"] = "medium"
    passes: Passes = 2  # of the matcher, at each level but the finest
    test_passes: Passes = 4  # the same outside training
    all_sweeps: bool = False  # training makes as many variational sweeps as the default preset
    as_tested: bool = False  # training runs the whole default preset, with its passes too
    second_hypothesis: bool = False  # and a network that fuses the two; the first generation has neither
    smoother: bool = False
    # The parts that the third built-in model adds.
    fine_refiner: bool = False  # it samples by splines, and learns its last upsampling
    far_search: bool = False
    global_search: bool = False
    still_backdrop: bool = False
    uncertainty: bool = False

    free_keys: ClassVar = ("passes", "test_passes", "all_sweeps", "as_tested")
    inherited_keys: ClassVar = ("generation",)
    optional_parts: ClassVar = {
        "second_hypothesis": "judge.",
        "fine_refiner": "polisher.upsampler.",
        **{key: f"{key}." for key in ("smoother", "far_search", "global_search", "still_backdrop", "uncertainty")},
    }


class Parts(NamedTuple):
    matcher: Any
    refiner: Any
    fusion: Fusion | None
    smoother: nn.Module


class Tacit(nn.Module):
    def __init__(self, config: TacitConfig) -> None:
        super().__init__()
        self.config = config
        # Weights files name their tensors after these, so the refiner and the fusion keep their released names.
        self.matcher, self.polisher, self.judge, self.smoother = self.make_parts(config)
        self.uncertainty = UncertaintyHead() if config.uncertainty else None
        self.presets = FINE_PRESETS if config.fine_refiner else PRESETS
        self.training_preset = PRESETS["default"]._replace(passes=(1,), last=1) if config.all_sweeps else Preset()
        if config.as_tested:
            self.training_preset = self.presets["default"]
        self.use_preset("default")

    @staticmethod
    def make_parts(config: TacitConfig) -> Parts:
        matcher, refiner, fusion = (
            Matcher(config.size),
            Refiner(config.fine_refiner),
            Fusion() if config.second_hypothesis else None,
        )
        return Parts(matcher, refiner, fusion, Smoother(bands=4) if config.smoother else nn.Identity())

    def use_preset(self, name: str) -> None:
        """For use outside training."""
        self.preset = self.presets[name]

    def forward(self, first: Tensor, second: Tensor, both_ways: bool = False, uncertainty: bool = True) -> Flows:
        """The answer, then every estimate on the way to it, from the last to the first."""
        count, size = len(first), first.shape[-2:]
        wanted, preset = (1 + both_ways) * count, self.training_preset if self.training else self.preset
        if not self.training and min(size) * min(preset.zoom, 1) < TINY:
            preset = preset._replace(zoom=3 if min(size) < TINY else 1)
        frames, contrast = _standardize(*(halve(each) if preset.zoom < 1 else each for each in (first, second)))
        (flow, *earlier), scales = self._estimates(frames, wanted, preset, count * uncertainty)
        flow = contrast[:wanted] * flow  # on a blank pair, the network would answer with its biases
        estimates = [double(2 * flow, size) if preset.zoom < 1 else flow, *earlier]
        if preset.zoom < 1 and preset.last_sweeps:
            whole, weights = _standardize(first, second)[0], constant(LAST_WEIGHTS, flow).view(1, 3, 1, 1)
            weights = weights.expand(wanted, -1, *size)
            estimates[0] = self.polisher.relax(whole, estimates[0], weights, [preset.last_sweeps], preset.slowest)
        scales = [double(2 * each, size) if preset.zoom < 1 else each for each in scales]
        backward = [each[count:] for each in estimates] if both_ways else ()
        return Flows([each[:count] for each in estimates], backward, scales)

    def _estimates(self, frames: Tensor, wanted: int, preset: Preset, judged: int) -> tuple[list[Tensor], list[Tensor]]:
        """The flows of the first `wanted` frames, and the uncertainty of the first `judged`, if there is one."""
        if preset.zoom > 1:
            frames = F.interpolate(frames, scale_factor=preset.zoom, mode="bicubic")
        pyramid, alignment = _pyramid(frames), None
        if self.config.global_search and not self.training:
            with no_autocast(frames):
                alignment = _needed(find_alignment(full_precision(pyramid[2]), 4))
                pyramid = _pyramid(alignment.applied(frames)) if alignment else pyramid

        coarse, opposite, state = self._match(pyramid[1:], wanted, preset)
        flow, *finer = self.refine(pyramid, coarse[0].detach(), state, preset)
        if self.config.still_backdrop and not self.training:
            flow = _stilled(flow, backdrop(pyramid[2], coarse[0].detach()))
        scales = []
        if self.uncertainty and judged:
            scales = [self.uncertainty(pyramid, *(each[:judged] for each in (flow, coarse[0], opposite, state)))]
        if alignment:
            flow, scales = alignment.undone(flow, scales)
        if preset.zoom > 1:
            flow, *scales = (F.avg_pool2d(each, int(preset.zoom)) / preset.zoom for each in (flow, *scales))
        return [flow, *finer, *coarse], scales

    def refine(self, pyramid: list[Tensor], flow: Tensor, state: Tensor, preset: Preset) -> list[Tensor]:
        """From the matcher's flow to the one at full size, and the estimates in between."""
        flow, *earlier = self.polisher(pyramid, flow, state, preset)
        return [self.smoother(flow), *earlier]

    def _match(self, pyramid: list[Tensor], wanted: int, preset: Preset) -> tuple[list[Tensor], Tensor, Tensor]:
        """The result of each pass, the last one first; then the opposite flow that it was given, and its state."""
        config, depths = self.config, len(pyramid) - 1
        tested = config.as_tested or not self.training
        usual = config.test_passes if tested else config.passes
        passes = [*preset.passes[: max(depths - 1, 1)], *[usual] * depths]
        turns = [(depth, turn) for depth in reversed(range(depths)) for turn in range(passes[depth])]
        batch, _, *size = pyramid[-1].shape
        flow, opposite, state = (pyramid[-1].new_zeros(batch, n, *size) for n in (2, 2, self.matcher.STATE))
        estimates: list[Tensor] = []
        fusion = self.judge
        for left, (depth, turn) in zip(range(len(turns), 0, -1), turns, strict=True):
            count = batch if left > preset.last else wanted
            if turn == 0:
                level = self.matcher.level(pyramid[depth], pyramid[depth + 1], count)
            if turn == 0 and estimates:
                size = list(level.features.shape[-2:])
                flow, opposite = 2 * double(flow, size), 2 * double(opposite, size)
                state = double(leading(state, count), size)
            if left >= min(preset.last, len(turns)):
                opposite = swap(flow, count)
            if config.far_search and tested and (depth, turn) == (0, 0) and estimates:
                flow = far_search(pyramid[0], flow if len(flow) == batch else torch.cat([flow, opposite]))
                opposite = swap(flow, count)
            level = Level(*(leading(part, count) for part in level))
            wide = turn == 0 and left > preset.last
            flow, state = self.matcher(level, flow[:count], opposite, leading(state, count), wide)
            estimates.insert(0, flow)
            if fusion and left > preset.last and min(flow.shape[-2:]) >= RESTART_GRID:
                flow, state = fusion(level, Hypothesis(flow.detach(), state), self._second_hypothesis(level))
                fusion = None  # once, at the coarsest level that is fine enough
                estimates.insert(0, flow)
            flow = flow.detach()
        return estimates, opposite, state

    @torch.no_grad()
    def _second_hypothesis(self, level: Level) -> Hypothesis:
        """What the matcher finds at this level when it starts again from zero flow."""
        batch, _, *size = level.context.shape
        flow, state = (level.other.new_zeros(batch, n, *size) for n in (2, self.matcher.STATE))
        for turn in range(RESTART_PASSES):
            flow, state = self.matcher(level, flow, swap(flow), state, turn == 0)
        return Hypothesis(flow, state)


def _pyramid(frames: Tensor) -> list[Tensor]:
    pyramid = [channels_last(frames)]
    while len(pyramid) < 3 or min(pyramid[-2].shape[-2:]) > 4 * (SMALLEST_GRID - 1):
        pyramid.append(halve(pyramid[-1]))
    return pyramid


def _needed(alignment: Alignment) -> Alignment | None:
    return None if known_to_be_empty(alignment.used) else alignment


def _stilled(flow: Tensor, still: Tensor) -> Tensor:
    if known_to_be_empty(still):
        return flow
    return flow * (1 - F.interpolate(still, scale_factor=4.0, mode="bilinear")[..., : flow.shape[2], : flow.shape[3]])


def _standardize(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Both frames in one batch, in units of their pair's deviation, so that neither gain nor offset matters.

    Then the pair's variance in those units: 1, except for a blank pair.
    """
    frames = torch.cat([first, second])
    frames -= frames.mean(dim=(2, 3), keepdim=True)
    variance = frames.norm(dim=3, keepdim=True).square().mean(dim=(1, 2), keepdim=True) / frames.shape[3]
    variance = (variance + swap(variance)) / 2
    return frames * (variance + 1e-10).rsqrt(), variance.detach() / (variance.detach() + 1e-10)
