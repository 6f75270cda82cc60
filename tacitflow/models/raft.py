"""RAFT (Teed and Deng, ECCV 2020), as its authors run it or with the norms of SMURF (Stone et al., CVPR 2021)."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Annotated, ClassVar, Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from tacitflow.config.registry import MODELS
from tacitflow.config.schema import ModelConfig
from tacitflow.models.network import Flows
from tacitflow.ops.image.layout import channels_last, swap
from tacitflow.ops.image.upsample import bilinear_upsample, convex_upsample
from tacitflow.ops.image.warp import full_precision, pixel_grid
from tacitflow.ops.layers.convolution import Conv
from tacitflow.ops.matching.cost_pyramid import AllPairs, OnDemand
from tacitflow.ops.sizes import greater, known

STRIDE = 8
LEVELS = 4
MOST_CELLS = 10_000  # for all pairs of them to be held: 530 MB a direction

Iterations = Annotated[int, Field(ge=1, le=100)]
_Norm = Callable[[int], nn.Module]  # given the number of channels


class RecurrentConfig(ModelConfig):
    size: Literal["full", "small"] = "full"
    iterations: Iterations = 12
    test_iterations: Iterations | None = None
    correlation: Literal["auto", "all_pairs", "low_memory"] = "auto"

    free_keys: ClassVar = ("iterations", "test_iterations", "correlation")


class RaftConfig(RecurrentConfig):
    variant: Literal["smurf", "original"] = "smurf"
    uncertainty: bool = False

    inherited_keys: ClassVar = ("variant",)
    optional_parts: ClassVar = {"uncertainty": "doubt."}


class Sizes(NamedTuple):
    encoder: tuple[int, int, int]
    features: int
    hidden: int
    context: int
    radius: int
    costs: tuple[int, ...]  # the motion encoder's layers on the costs,
    flow: tuple[int, int]  # on the flow,
    motion: int  # and on both
    windows: tuple[tuple[int, int], ...]  # of the GRUs
    head: int


SIZES = {
    "full": Sizes((64, 96, 128), 256, 128, 128, 4, (256, 192), (128, 64), 126, ((1, 5), (5, 1)), 256),
    "small": Sizes((32, 64, 96), 128, 96, 64, 3, (96,), (64, 32), 80, ((3, 3),), 128),
}


def instance_norm(width: int, affine: bool = True) -> nn.Module:
    return nn.GroupNorm(width, width, affine=affine)  # a group for each channel is instance norm


class Variant(NamedTuple):
    feature_norm: _Norm
    context_norm: _Norm
    original_grid: bool  # frames are padded on both sides, and pooling the costs drops an odd row or column


VARIANTS = {
    "smurf": Variant(instance_norm, instance_norm, original_grid=False),
    # The original's batch norm is frozen, which makes it part of a convolution.
    "original": Variant(partial(instance_norm, affine=False), nn.Identity, original_grid=True),
}


class Iteration(NamedTuple):
    """At an eighth of the padded frames' size. With both directions, the backward samples follow the forward ones."""

    flow: Tensor
    hidden: Tensor
    more: Tensor  # what the head gives beside the change of the flow


def _normed(norm: _Norm, inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    layer = Conv(inputs, outputs, size, stride)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return [layer, norm(outputs)]


def _rectified(*layers: tuple[int, int, int]) -> nn.Sequential:
    return nn.Sequential(*(part for layer in layers for part in (Conv(*layer), nn.ReLU())))


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool, norm: _Norm) -> None:
        super().__init__()
        layers = [(inputs, width, 3, stride), (width, width, 3, 1)]
        if bottleneck:
            layers = [(inputs, width // 4, 1, 1), (width // 4, width // 4, 3, stride), (width // 4, width, 1, 1)]
        self.layers = nn.Sequential(*(part for layer in layers for part in (*_normed(norm, *layer), nn.ReLU())))
        self.skip = nn.Sequential(*_normed(norm, inputs, width, 1, stride)) if stride > 1 else nn.Identity()
        self.activation = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.skip(x) + self.layers(x))


def _encoder(widths: tuple[int, int, int], outputs: int, bottleneck: bool, norm: _Norm) -> nn.Sequential:
    layers = [*_normed(norm, 3, widths[0], 7, 2), nn.ReLU()]
    for inputs, width in pairwise((widths[0], *widths)):
        layers.append(_Block(inputs, width, 1 if inputs == width else 2, bottleneck, norm))
        layers.append(_Block(width, width, 1, bottleneck, norm))
    return nn.Sequential(*layers, _normed(norm, widths[-1], outputs, 1)[0])


class _GRU(nn.Module):
    def __init__(self, hidden: int, inputs: int, window: tuple[int, int]) -> None:
        super().__init__()
        padding = (window[0] // 2, window[1] // 2)
        self.gates, self.candidate = (nn.Conv2d(hidden + inputs, n * hidden, window, padding=padding) for n in (2, 1))

    def forward(self, hidden: Tensor, x: Tensor) -> Tensor:
        update, reset = self.gates(torch.cat([hidden, x], dim=1)).sigmoid().chunk(2, dim=1)
        return hidden + update * (self.candidate(torch.cat([reset * hidden, x], dim=1)).tanh() - hidden)


class _Update(nn.Module):
    def __init__(self, sizes: Sizes, head: Callable[[Sizes], nn.Module]) -> None:
        super().__init__()
        widths = pairwise((LEVELS * (2 * sizes.radius + 1) ** 2, *sizes.costs))
        self.on_costs = _rectified(
            *((inputs, width, size) for (inputs, width), size in zip(widths, (1, 3), strict=False))
        )
        self.on_flow = _rectified((2, sizes.flow[0], 7), (*sizes.flow, 3))
        self.on_both = _rectified((sizes.costs[-1] + sizes.flow[-1], sizes.motion, 3))
        self.grus = nn.ModuleList(_GRU(sizes.hidden, sizes.context + sizes.motion + 2, each) for each in sizes.windows)
        self.head = head(sizes)

    def forward(self, hidden: Tensor, context: Tensor, costs: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
        """The new hidden state, and what the head makes of it: first of all, the change of the flow."""
        flow = channels_last(flow)
        motion = self.on_both(torch.cat([self.on_costs(costs), self.on_flow(flow)], dim=1))
        inputs = torch.cat([context, motion, flow], dim=1)
        for gru in self.grus:
            hidden = gru(hidden, inputs)
        return hidden, self.head(hidden)


def plain_head(sizes: Sizes, outputs: int = 2, size: int = 3) -> nn.Sequential:
    return nn.Sequential(Conv(sizes.hidden, sizes.head), nn.ReLU(), Conv(sizes.head, outputs, size))


class Recurrent(nn.Module):
    """RAFT up to its coarse flow, with any head."""

    def __init__(self, config: RecurrentConfig, variant: Variant, head: Callable[[Sizes], nn.Module]) -> None:
        super().__init__()
        self.config, self.variant, self.sizes = config, variant, SIZES[config.size]
        sizes, small = self.sizes, config.size == "small"
        self.features = _encoder(sizes.encoder, sizes.features, small, variant.feature_norm)
        self.context = _encoder(sizes.encoder, sizes.hidden + sizes.context, small, variant.context_norm)
        self.update = _Update(sizes, head)

    def iterate(self, first: Tensor, second: Tensor, both_ways: bool) -> list[Iteration]:
        """In training, every iteration, from the last to the first; otherwise the last alone."""
        count, _, height, width = first.shape
        frames = F.pad(torch.cat([first, second]), (*self.padding(width), *self.padding(height)), mode="replicate")
        frames, wanted = channels_last(frames), slice(None if both_ways else count)
        features = self.features(frames)
        costs = self.costs(features[wanted], swap(features)[wanted])
        hidden, context = self.context(frames[wanted]).split([self.sizes.hidden, self.sizes.context], dim=1)
        hidden, context = hidden.tanh(), context.relu()

        flow, grid = full_precision(torch.zeros_like(hidden[:, :2])), pixel_grid(hidden)
        kept: list[Iteration] = []
        iterations = self.config.iterations if self.training else self.config.test_iterations or self.config.iterations
        for left in reversed(range(iterations)):
            flow = flow.detach()
            hidden, found = self.update(hidden, context, costs(grid + flow), flow)
            flow = flow + found[:, :2]
            if self.training or not left:
                kept.insert(0, Iteration(flow, hidden, found[:, 2:]))
        return kept

    def padding(self, side: int) -> tuple[int, int]:
        """Pixels before and after a side, to make whole cells, and at least two of them for the norms."""
        more = STRIDE * greater((side - 1) // STRIDE + 1, 2) - side
        before = more // 2 if self.variant.original_grid else 0
        return before, more - before

    def unpadded(self, field: Tensor, frames: Tensor) -> Tensor:
        height, width = frames.shape[2:]
        top, left = self.padding(height)[0], self.padding(width)[0]
        return field.narrow(2, top, height).narrow(3, left, width)

    def costs(self, ones: Tensor, twos: Tensor) -> AllPairs | OnDemand:
        cells = ones.shape[2] * ones.shape[3]
        fits = self.config.correlation == "auto" and (not known(cells) or cells <= MOST_CELLS)
        kind = AllPairs if fits or self.config.correlation == "all_pairs" else OnDemand
        return kind(ones, twos, LEVELS, self.sizes.radius, round_up=not self.variant.original_grid)


@MODELS.register("raft", RaftConfig)
class Raft(Recurrent):
    def __init__(self, config: RaftConfig) -> None:
        super().__init__(config, VARIANTS[config.variant], plain_head)
        self.upsampler = None if config.size == "small" else plain_head(self.sizes, 9 * STRIDE**2, 1)
        self.doubt = plain_head(self.sizes, 1) if config.uncertainty else None

    def forward(self, first: Tensor, second: Tensor, both_ways: bool = False) -> Flows:
        count, iterations = first.shape[0], self.iterate(2 * first - 1, 2 * second - 1, both_ways)
        estimates = [self.unpadded(self.upsample(each.flow, each.hidden), first) for each in iterations]
        return Flows(
            [each[:count] for each in estimates],
            [each[count:] for each in estimates] if both_ways else (),
            [self.unpadded(self.uncertainty(iterations[0].hidden[:count]), first)] if self.doubt else (),
        )

    def upsample(self, flow: Tensor, hidden: Tensor) -> Tensor:
        if self.upsampler is None:
            return bilinear_upsample(flow, STRIDE)
        return convex_upsample(flow, self.upsampler(hidden), STRIDE, scale=0.25)

    def uncertainty(self, hidden: Tensor) -> Tensor:
        """The head gives its logarithm."""
        assert self.doubt is not None
        return (
            F.interpolate(full_precision(self.doubt(hidden)), scale_factor=STRIDE, mode="bilinear").clamp(-7, 7).exp()
        )
