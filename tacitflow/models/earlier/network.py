"""The type `earlier_tacit`: the network of `builtin-2` and `builtin-3`, and the smaller one of generation 1.

One matcher serves every level of a pyramid, up to a quarter of the frames' size. The number of levels follows from the
frames' size, so an exported graph is for one size.
"""

from typing import Annotated, Any, ClassVar, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from tacitflow.config.registry import MODELS
from tacitflow.config.schema import ModelConfig
from tacitflow.models.earlier import generation_1
from tacitflow.models.earlier.backdrop import backdrop
from tacitflow.models.earlier.far_search import far_search
from tacitflow.models.earlier.fusion import Fusion, Hypothesis
from tacitflow.models.earlier.level import Level
from tacitflow.models.earlier.matcher import Matcher
from tacitflow.models.earlier.presets import FINE_PRESETS, PRESETS, Preset
from tacitflow.models.earlier.refiner import Refiner
from tacitflow.models.earlier.schedule import schedule
from tacitflow.models.earlier.smoother import Smoother
from tacitflow.models.earlier.uncertainty import UncertaintyHead
from tacitflow.models.network import AdjustableNetwork, Flows
from tacitflow.ops.constants import constant
from tacitflow.ops.image.filters import double, halve
from tacitflow.ops.image.layout import channels_last, leading, swap
from tacitflow.ops.image.standardize import standardize
from tacitflow.ops.image.warp import full_precision, no_autocast
from tacitflow.ops.matching.global_search import find_alignment
from tacitflow.ops.reference import known_to_be_empty

RESTART_GRID = 16  # the second hypothesis starts at the coarsest level that has as many cells
RESTART_PASSES = 2
LAST_WEIGHTS = (0.3, 0, 0)  # logits, as `variational_step` takes them, for a preset's `last_sweeps`
TINY = 48  # pixels; frames with a shorter side leave the matcher too few cells, and are enlarged outside training
ZOOM = 3  # by so much
FUSION = "judge"  # the fusion's name in weights files

Passes = Annotated[int, Field(ge=1, le=16)]


class EarlierConfig(ModelConfig):
    generation: Literal[1, 2] = 2
    size: Literal["small", "medium", "large"] = "medium"
    passes: Passes = 2  # of the matcher, at each level but the finest
    test_passes: Passes = 4  # the same outside training
    all_sweeps: bool = False  # training makes as many variational sweeps as the default preset
    as_tested: bool = False  # training runs the whole default preset, with its passes too
    second_hypothesis: bool = False  # and a network that fuses the two
    smoother: bool = False
    # The parts that the third built-in model adds.
    fine_refiner: bool = False  # it samples by splines, and learns its last upsampling
    far_search: bool = False
    global_search: bool = False
    still_backdrop: bool = False
    uncertainty: bool = False

    pyramid: ClassVar = True
    free_keys: ClassVar = ("passes", "test_passes", "all_sweeps", "as_tested")
    inherited_keys: ClassVar = ("generation",)
    optional_parts: ClassVar = {
        "second_hypothesis": f"{FUSION}.",
        "fine_refiner": "polisher.upsampler.",
        **{key: f"{key}." for key in ("smoother", "far_search", "global_search", "still_backdrop", "uncertainty")},
    }

    @model_validator(mode="after")
    def _has_the_head(self) -> Self:
        if self.generation == 1 and self.uncertainty:
            raise ValueError("generation 1 gives no uncertainty")
        return self


@MODELS.register("earlier_tacit", EarlierConfig)
class EarlierTacit(AdjustableNetwork):
    one_size_only = True

    def __init__(self, config: EarlierConfig) -> None:
        super().__init__()
        self.config, is_first = config, config.generation == 1
        self.matcher: Any = generation_1.Matcher(config.size) if is_first else Matcher(config.size)
        self.polisher: Any = generation_1.Polisher() if is_first else Refiner(config.fine_refiner)
        self.add_module(FUSION, Fusion() if config.second_hypothesis and not is_first else None)
        self.smoother = Smoother(bands=3 if is_first else 4) if config.smoother else nn.Identity()
        self.uncertainty = UncertaintyHead() if config.uncertainty else None

        presets = FINE_PRESETS if config.fine_refiner else PRESETS
        self.presets = PRESETS | {"default": Preset()} if is_first else presets
        brief = PRESETS["default"]._replace(passes=(1,), last=1) if config.all_sweeps else Preset()
        self.training_preset = presets["default"] if config.as_tested else brief
        self.use_preset("default")

    def forward(self, first: Tensor, second: Tensor, both_ways: bool = False, uncertainty: bool = True) -> Flows:
        """The answer, then every estimate on the way to it, from the last to the first."""
        count, size = len(first), first.shape[2:]
        wanted, preset = (1 + both_ways) * count, self.training_preset if self.training else self.preset
        halved, enlarged = preset.halves and min(size) >= 2 * TINY, not self.training and min(size) < TINY

        frames, contrast = standardize(halve(first), halve(second)) if halved else standardize(first, second)
        pyramid = _pyramid(F.interpolate(frames, scale_factor=ZOOM, mode="bicubic") if enlarged else frames)
        del frames
        (flow, *scales), earlier = self._estimates(pyramid, wanted, preset, count * uncertainty)
        if enlarged:
            flow, *scales = (F.avg_pool2d(each, ZOOM) / ZOOM for each in (flow, *scales))
        flow = contrast[:wanted] * flow  # on a blank pair, the network would answer with its biases
        if halved:
            flow, *scales = (double(2 * each, size) for each in (flow, *scales))
        if halved and preset.last_sweeps:
            weights = constant(LAST_WEIGHTS, flow).view(1, 3, 1, 1).expand(wanted, -1, *size)
            greys = self.polisher.greys(standardize(first, second)[0], wanted)
            flow = self.polisher.relax(greys, flow, weights, [preset.last_sweeps], preset.slowest)
        backward = [each[count:] for each in (flow, *earlier)] if both_ways else ()
        return Flows([each[:count] for each in (flow, *earlier)], backward, scales)

    def _estimates(
        self, pyramid: list[Tensor], wanted: int, preset: Preset, uncertain: int
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The flow of the first `wanted` frames and the uncertainty of the first `uncertain`; then earlier flows."""
        alignment = None
        if self.config.global_search and not self.training:
            with no_autocast(pyramid[0]):
                found = find_alignment(full_precision(pyramid[2]), 4)
                if not known_to_be_empty(found.used):
                    alignment, pyramid[:] = found, _pyramid(found.applied(pyramid[0]))

        coarse, opposite, state = self._match(pyramid[1:], wanted, preset)
        flow, *finer = self.polisher(pyramid, coarse[0].detach(), state, preset)
        flow = self.smoother(flow)
        if self.config.generation == 1:  # its refiner stops at half size
            flow = 2 * double(flow, pyramid[0].shape[2:])
        if self.config.still_backdrop and not self.training:
            flow = _stilled(flow, backdrop(pyramid[2], coarse[0].detach()))
        scales = []
        if self.uncertainty and uncertain:
            scales = [self.uncertainty(pyramid, *(each[:uncertain] for each in (flow, coarse[0], opposite, state)))]
        if alignment:
            flow, scales = alignment.undone(flow, scales)
        return [flow, *scales], [*finer, *coarse]

    def _match(self, pyramid: list[Tensor], wanted: int, preset: Preset) -> tuple[list[Tensor], Tensor, Tensor]:
        """The result of each pass, the last one first; then the opposite flow that it was given, and its state.

        `pyramid` starts at half the frames' size.
        """
        config, batch, fusion = self.config, len(pyramid[0]), getattr(self, FUSION)
        tested = config.as_tested or not self.training
        usual, restart = config.test_passes if tested else config.passes, RESTART_GRID if fusion else None
        passes = schedule(min(pyramid[1].shape[2:]), preset, usual, restart)
        for _ in range(passes[0].depth):
            pyramid = [*pyramid, halve(pyramid[-1])]

        flow, opposite, state = (
            pyramid[0].new_zeros(batch, channels, *pyramid[-1].shape[2:]) for channels in (2, 2, self.matcher.STATE)
        )
        estimates: list[Tensor] = []
        for turn in passes:
            count, descends = batch if turn.both_ways else wanted, turn.first and len(estimates) > 0
            if turn.first:
                level = self.matcher.level(*pyramid[turn.depth : turn.depth + 2], count)
            # The flows stay whole, as each is the other direction's opposite.
            level, state = Level(*(leading(part, count) for part in level)), leading(state, count)
            if descends:
                size = level.features.shape[2:]
                flow, opposite, state = 2 * double(flow, size), 2 * double(opposite, size), double(state, size)
            if turn.renews:
                opposite = swap(flow, count)
            if config.far_search and tested and descends and turn.depth == 0:
                flow, opposite = _searched(pyramid[0], flow, opposite, count, preset)
            flow, state = self.matcher(level, flow[:count], opposite, state, turn.both_ways and turn.first)
            estimates.insert(0, flow)
            if turn.fuses:
                flow, state = fusion(level, Hypothesis(flow.detach(), state), self._second_hypothesis(level))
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
    """At full, half and a quarter of their size."""
    frames = channels_last(frames)
    return [frames, half := halve(frames), halve(half)]


def _searched(images: Tensor, flow: Tensor, opposite: Tensor, count: int, preset: Preset) -> tuple[Tensor, Tensor]:
    """Both flows after the far search."""
    if preset.last > 1 and count == len(images):  # each way keeps to its own older opposite, as it does alone
        ways = zip((images, swap(images)), flow.chunk(2), opposite.chunk(2), strict=True)
        there, back = (far_search(frames, torch.cat(own)).chunk(2) for frames, *own in ways)
        return torch.cat([there[0], back[0]]), torch.cat([there[1], back[1]])
    flow = far_search(images, flow if len(flow) == len(images) else torch.cat([flow, opposite]))
    return flow, swap(flow, count)


def _stilled(flow: Tensor, still: Tensor) -> Tensor:
    if known_to_be_empty(still):
        return flow
    return flow * (1 - F.interpolate(still, scale_factor=4.0, mode="bilinear")[..., : flow.shape[2], : flow.shape[3]])
