"""The way of a pair through the pyramid.

One matcher serves every level, up to a quarter of the frames' size, so what it learns on small crops carries over to
large motion. It never sees the flow itself, only how it varies, so all speeds are treated alike.
"""

from typing import Annotated, ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from tacitflow.config.registry import MODELS
from tacitflow.config.schema import ModelConfig
from tacitflow.models.network import Flows
from tacitflow.models.smoother import Smoother
from tacitflow.models.tacit import first_generation
from tacitflow.models.tacit.matcher import Matcher
from tacitflow.models.tacit.parts import Level
from tacitflow.models.tacit.presets import PRESETS, Preset
from tacitflow.models.tacit.refiner import Refiner
from tacitflow.ops.filters import double, halve
from tacitflow.ops.layout import channels_last, swap

SMALLEST_GRID = 6  # cells on the shorter side of the coarsest level
TINY = 48  # pixels; frames with a shorter side leave the matcher too few cells, and are enlarged outside training

Passes = Annotated[int, Field(ge=1, le=16)]


class TacitConfig(ModelConfig):
    generation: Literal[1, 2] = 1
    size: Literal["small", "medium", "large"] = "medium"
    passes: Passes = 2  # of the matcher, at each level but the finest
    test_passes: Passes = 4  # the same outside training
    smoother: bool = False

    free_keys: ClassVar = ("passes", "test_passes", "smoother")
    inherited_keys: ClassVar = ("generation",)
    optional_parts: ClassVar = ("smoother.",)


@MODELS.register("tacit", TacitConfig)
class Tacit(nn.Module):
    def __init__(self, config: TacitConfig) -> None:
        super().__init__()
        self.config, first = config, config.generation == 1
        self.matcher = first_generation.Matcher(config.size) if first else Matcher(config.size)
        self.polisher = first_generation.Polisher() if first else Refiner()
        self.smoother = Smoother(bands=3 if first else 4) if config.smoother else nn.Identity()
        self.preset = PRESETS["default"]

    def forward(self, first: Tensor, second: Tensor, both_ways: bool = False) -> Flows:
        """The answer, then every estimate on the way to it, from the last to the first."""
        count, frames = len(first), _standardize(first, second)
        wanted, preset = (1 + both_ways) * count, Preset() if self.training else self.preset
        if not self.training and min(frames.shape[-2:]) * min(preset.zoom, 1) < TINY:
            preset = preset._replace(zoom=3 if min(frames.shape[-2:]) < TINY else 1)
        flow, *earlier = self._estimates(frames, wanted, preset)
        for axes in preset.mirrors:
            signs = flow.new_tensor([-1 if axis in axes else 1 for axis in (3, 2)]).view(1, 2, 1, 1)
            flow = flow + signs * self._estimates(frames.flip(axes), wanted, preset)[0].flip(axes)
        # 1, except for a blank pair, where the network would answer with its biases.
        contrast = frames.detach().square().mean(dim=(1, 2, 3), keepdim=True)
        estimates = [(contrast + swap(contrast))[:wanted] / (2 + 2 * len(preset.mirrors)) * flow, *earlier]
        return Flows([each[:count] for each in estimates], [each[count:] for each in estimates] if both_ways else ())

    def _estimates(self, frames: Tensor, wanted: int, preset: Preset) -> list[Tensor]:
        size, zoom = frames.shape[-2:], preset.zoom
        if zoom != 1:
            frames = halve(frames) if zoom < 1 else F.interpolate(frames, scale_factor=zoom, mode="bicubic")
        pyramid = [channels_last(frames)]
        while len(pyramid) < 3 or min(pyramid[-2].shape[-2:]) > 4 * (SMALLEST_GRID - 1):
            pyramid.append(halve(pyramid[-1]))

        coarse, state = self._match(pyramid[1:], wanted, preset.passes)
        flow, *finer = self.polisher(pyramid, coarse[0].detach(), state)
        flow = self.smoother(flow)
        if self.config.generation == 1:
            flow = 2 * double(flow, frames.shape[-2:])
        if zoom != 1:
            flow = (double(flow, size) if zoom < 1 else F.avg_pool2d(flow, int(zoom))) / zoom
        return [flow, *finer, *coarse]

    def _match(self, pyramid: list[Tensor], wanted: int, finest: tuple[int, ...]) -> tuple[list[Tensor], Tensor]:
        """The result of each pass, the last one first, and the state that it left."""
        passes = [*finest, *[self.config.passes if self.training else self.config.test_passes] * len(pyramid)]
        estimates: list[Tensor] = []
        for depth in reversed(range(len(pyramid) - 1)):
            level = self.matcher.level(*pyramid[depth : depth + 2])
            size = level.features.shape[-2:]
            if not estimates:
                flow, state = (level.other.new_zeros(len(level.other), n, *size) for n in (2, self.matcher.STATE))
            else:
                flow, state = 2 * double(flow, size), double(state, size)
            for turn in range(passes[depth] - (depth == 0)):
                flow, state = self.matcher(level, flow.detach(), swap(flow.detach()), state, turn == 0)
                estimates.insert(0, flow)

        # No later pass reads the opposite flow, so from here on only the wanted directions are worked out.
        flow, level = flow.detach(), Level(*(part[:wanted] for part in level))
        flow, state = self.matcher(level, flow[:wanted], swap(flow)[:wanted], state[:wanted], False)
        return [flow, *estimates], state


def _standardize(first: Tensor, second: Tensor) -> Tensor:
    """Both frames in one batch, in units of their pair's deviation, so that neither gain nor offset matters."""
    frames = torch.cat([first, second])
    centred = frames - frames.mean(dim=(2, 3), keepdim=True)
    variance = centred.square().mean(dim=(1, 2, 3), keepdim=True)
    return centred * ((variance + swap(variance)) / 2 + 1e-10).rsqrt()
