"""The way of a pair through the pyramid.

One matcher serves every level, up to a quarter of the frames' size, so what it learns on small crops carries over to
large motion. It never sees the flow itself, only how it varies, so all speeds are treated alike.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from tacitflow.config.schema import ModelConfig
from tacitflow.models.earlier.backdrop import backdrop
from tacitflow.models.earlier.far_search import far_search
from tacitflow.models.earlier.fusion import Fusion, Hypothesis
from tacitflow.models.earlier.matcher import Matcher
from tacitflow.models.earlier.parts import Level
from tacitflow.models.earlier.presets import FINE_PRESETS, PRESETS, Preset
from tacitflow.models.earlier.refiner import Refiner
from tacitflow.models.earlier.schedule import Pass, schedule
from tacitflow.models.earlier.uncertainty import UncertaintyHead
from tacitflow.models.network import AdjustableNetwork, Flows
from tacitflow.models.smoother import Smoother
from tacitflow.ops.constants import constant
from tacitflow.ops.control import Plan, either, folded, known, repeated, when
from tacitflow.ops.image.filters import double, halve
from tacitflow.ops.image.layout import channels_last, leading, swap
from tacitflow.ops.image.standardize import standardize
from tacitflow.ops.image.warp import full_precision, no_autocast
from tacitflow.ops.matching.global_search import Alignment, find_alignment
from tacitflow.ops.reference import known_to_be_empty
from tacitflow.ops.sizes import lesser

RESTART_GRID = 16  # the second hypothesis starts at the coarsest level that has as many cells
RESTART_PASSES = 2
LAST_WEIGHTS = (0.3, 0, 0)  # logits, as `variational_step` takes them, for a preset's `last_sweeps`
TINY = 48  # pixels; frames with a shorter side leave the matcher too few cells, and are enlarged outside training
GRAPH_SIDES = range(TINY // 4, 2049)  # cells on the shorter side of the finest level, in a graph for any size

Passes = Annotated[int, Field(ge=1, le=16)]


class EarlierConfig(ModelConfig):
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

    pyramid: ClassVar = True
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


class Progress(NamedTuple):
    """What one pass of the matcher hands to the next."""

    level: Level
    flow: Tensor
    opposite: Tensor
    state: Tensor

    def leading(self, count: int) -> "Progress":
        """For a pass on the first `count` frames. The flows stay whole, as each is the other direction's opposite."""
        level = Level(*(leading(part, count) for part in self.level))
        return self._replace(level=level, state=leading(self.state, count))


class EarlierTacit(AdjustableNetwork):
    def __init__(self, config: EarlierConfig) -> None:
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
    def make_parts(config: EarlierConfig) -> Parts:
        matcher, refiner = Matcher(config.size), Refiner(config.fine_refiner)
        fusion = Fusion() if config.second_hypothesis else None
        return Parts(matcher, refiner, fusion, Smoother(bands=4) if config.smoother else nn.Identity())

    def forward(self, first: Tensor, second: Tensor, both_ways: bool = False, uncertainty: bool = True) -> Flows:
        """The answer, then every estimate on the way to it, from the last to the first."""
        count, size = len(first), first.shape[-2:]
        wanted, preset = (1 + both_ways) * count, self.training_preset if self.training else self.preset
        side, zoom = lesser(*size), max(int(preset.zoom), 1)
        halved, tiny = preset.zoom < 1 and side * preset.zoom >= TINY, not self.training and side < TINY

        def zoomed(change: Callable[[Any, int], Any], value: Any) -> Any:
            return either(tiny, lambda: change(value, 3), lambda: change(value, zoom))

        def doubled(fields: list[Tensor]) -> list[Tensor]:
            flow, *scales = (double(2 * each, size) for each in fields)
            if preset.last_sweeps:
                weights = constant(LAST_WEIGHTS, flow).view(1, 3, 1, 1).expand(wanted, -1, *size)
                sweeps = [preset.last_sweeps]
                flow = self.polisher.relax(standardize(first, second)[0], flow, weights, sweeps, preset.slowest)
            return [flow, *scales]

        frames, contrast = standardize(*when(halved, lambda pair: list(map(halve, pair)), [first, second]))
        pyramid = _pyramid(zoomed(_enlarged, frames))
        del frames
        fields, earlier = self._estimates(pyramid, wanted, preset, count * uncertainty)
        flow, *scales = zoomed(_reduced, fields)
        flow = contrast[:wanted] * flow  # on a blank pair, the network would answer with its biases
        flow, *scales = when(halved, doubled, [flow, *scales])
        backward = [each[count:] for each in (flow, *earlier)] if both_ways else ()
        return Flows([each[:count] for each in (flow, *earlier)], backward, scales)

    def _estimates(
        self, pyramid: list[Tensor], wanted: int, preset: Preset, judged: int
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The flow of the first `wanted` frames with any uncertainty of the first `judged`; then the earlier flows."""
        alignment = None
        if self.config.global_search and not self.training:
            with no_autocast(pyramid[0]):
                if alignment := _needed(find_alignment(full_precision(pyramid[2]), 4)):
                    pyramid[:] = _pyramid(alignment.applied(pyramid[0]))

        coarse, opposite, state = self._match(pyramid[1:], wanted, preset)
        flow, *finer = self.refine(pyramid, coarse[0].detach(), state, preset)
        if self.config.still_backdrop and not self.training:
            flow = _stilled(flow, backdrop(pyramid[2], coarse[0].detach()))
        scales = []
        if self.uncertainty and judged:
            scales = [self.uncertainty(pyramid, *(each[:judged] for each in (flow, coarse[0], opposite, state)))]
        if alignment:
            flow, scales = alignment.undone(flow, scales)
        return [flow, *scales], [*finer, *coarse]

    def refine(self, pyramid: list[Tensor], flow: Tensor, state: Tensor, preset: Preset) -> list[Tensor]:
        """From the matcher's flow to the one at full size, and the estimates in between."""
        flow, *earlier = self.polisher(pyramid, flow, state, preset)
        return [self.smoother(flow), *earlier]

    def _match(self, pyramid: list[Tensor], wanted: int, preset: Preset) -> tuple[list[Tensor], Tensor, Tensor]:
        """The result of each pass, the last one first; then the opposite flow that it was given, and its state.

        `pyramid` starts at half the frames' size.
        """
        config, batch = self.config, len(pyramid[0])
        tested = config.as_tested or not self.training
        usual, restart = config.test_passes if tested else config.passes, RESTART_GRID if self.judge else None
        estimates: list[Tensor] = []

        def searched(flows: tuple[Tensor, Tensor], count: int) -> tuple[Tensor, Tensor]:
            if preset.last > 1 and count == batch:  # each way keeps to its own older opposite, as it does alone
                ways = zip((pyramid[0], swap(pyramid[0])), *(each.chunk(2) for each in flows), strict=True)
                there, back = (far_search(images, torch.cat(own)).chunk(2) for images, *own in ways)
                return torch.cat([there[0], back[0]]), torch.cat([there[1], back[1]])
            flow = far_search(pyramid[0], flows[0] if len(flows[0]) == batch else torch.cat(flows))
            return flow, swap(flow, count)

        def step(turn: Pass, now: Progress | None) -> Progress:
            count, begun = batch if turn.both_ways else wanted, now is not None
            if now is None:
                now = self._enter(pyramid, turn.depth, count, None)
            else:
                now = when(turn.first, partial(self._enter, pyramid, turn.depth, count), now.leading(count))
            level, flow, opposite, state = now
            if turn.renews:
                opposite = swap(flow, count)
            if config.far_search and tested and begun:
                flow, opposite = when(turn.first & (turn.depth == 0), partial(searched, count=count), (flow, opposite))
            match = partial(self.matcher, level, flow[:count], opposite, state)
            flow, state = either(turn.both_ways and turn.first, partial(match, True), partial(match, False))
            estimates.insert(0, flow)
            flow, state = when(turn.fuses, partial(fused, level), Hypothesis(flow.detach(), state))
            return Progress(level, flow, opposite, state)

        def fused(level: Level, first: Hypothesis) -> Hypothesis:
            assert self.judge is not None
            flow, state = self.judge(level, first, self._second_hypothesis(level))
            estimates.insert(0, flow)
            return Hypothesis(flow.detach(), state)

        plan = Plan(partial(schedule, preset=preset, usual=usual, restart=restart), GRAPH_SIDES, (1, preset.last))
        last = folded(lesser(*pyramid[1].shape[-2:]), plan, step)
        return estimates, last.opposite, last.state

    def _enter(self, pyramid: list[Tensor], depth: int, count: int, before: Progress | None) -> Progress:
        """Make a level, and bring to it what the coarser one found."""
        level = self.matcher.level(*_images(pyramid, depth), count)
        size = level.features.shape[-2:]
        if before is None:
            flow, opposite, state = (
                pyramid[0].new_zeros(len(pyramid[0]), n, *size) for n in (2, 2, self.matcher.STATE)
            )
        else:
            flow, opposite, state = (
                2 * double(before.flow, size),
                2 * double(before.opposite, size),
                double(before.state, size),
            )
        return Progress(level, flow, opposite, state).leading(count)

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


def _images(pyramid: list[Tensor], depth: int) -> list[Tensor]:
    """The frames at this depth of the pyramid and at the next. It grows as needed."""
    if not known(depth):
        return repeated(depth, lambda images: [images[1], halve(images[1])], pyramid[:2])
    while len(pyramid) < depth + 2:
        pyramid.append(halve(pyramid[-1]))
    return pyramid[depth : depth + 2]


def _enlarged(frames: Tensor, zoom: int) -> Tensor:
    return F.interpolate(frames, scale_factor=zoom, mode="bicubic") if zoom > 1 else frames


def _reduced(fields: list[Tensor], zoom: int) -> list[Tensor]:
    return [F.avg_pool2d(each, zoom) / zoom for each in fields] if zoom > 1 else fields


def _needed(alignment: Alignment) -> Alignment | None:
    return None if known_to_be_empty(alignment.used) else alignment


def _stilled(flow: Tensor, still: Tensor) -> Tensor:
    if known_to_be_empty(still):
        return flow
    return flow * (1 - F.interpolate(still, scale_factor=4.0, mode="bilinear")[..., : flow.shape[2], : flow.shape[3]])
