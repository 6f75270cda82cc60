"""Each pixel's features times another image's at several points, which are sampled bilinearly within its border."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

TILE = 1024  # pixels x channels of a program


@triton.jit
def kernel(
    own: tl.tensor,
    other: tl.tensor,
    points: tl.tensor,
    tests: tl.tensor,
    for_own: tl.tensor,
    for_other: tl.tensor,
    area: int,
    channels: int,
    height: int,
    width: int,
    POINTS: tl.constexpr,
    BACKWARD: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """It writes `tests` or, `BACKWARD`, reads their gradient there. The height and the width are those of `other`."""
    sample, place = tl.program_id(1).to(tl.int64), tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    channel, real = tl.arange(0, CHANNELS)[None, :], place < area
    here, used = (sample * area + place)[:, None] * channels + channel, real[:, None] & (channel < channels)
    ours, total = tl.load(own + here, used, 0).to(tl.float32), tl.zeros((PIXELS, CHANNELS), tl.float32)
    for point in range(POINTS):
        x = tl.load(points + (2 * sample * POINTS + point) * area + place, real, 0)
        y = tl.load(points + ((2 * sample + 1) * POINTS + point) * area + place, real, 0)
        x = tl.where(x < width - 1, tl.maximum(x, 0), width - 1)  # NaN goes to the far border too
        y = tl.where(y < height - 1, tl.maximum(y, 0), height - 1)
        test, found = tests + (sample * POINTS + point) * area + place, tl.zeros((PIXELS, CHANNELS), tl.float32)
        for corner in tl.static_range(4):
            column, row = x.to(tl.int32) + corner % 2, y.to(tl.int32) + corner // 2
            share = ((1 - tl.abs(x - column)) * (1 - tl.abs(y - row)))[:, None]
            there, counts = ((sample * height + row) * width + column)[:, None] * channels + channel, used & (share > 0)
            found += share * tl.load(other + there, counts, 0).to(tl.float32)
            if BACKWARD:
                tl.atomic_add(for_other + there, share * tl.load(test, real, 0)[:, None] * ours, counts, sem="relaxed")
        if BACKWARD:
            total += tl.load(test, real, 0)[:, None] * found
        else:
            tl.store(test, tl.sum(ours * found, 1), real)
    if BACKWARD:
        tl.store(for_own + here, total, used)


def _launch(own: Tensor, other: Tensor, points: Tensor, tests: Tensor, *grads: Tensor) -> None:
    batch, area, channels = len(own), own.shape[1] * own.shape[2], own.shape[3]
    lanes = triton.next_power_of_2(channels)
    sizes = area, channels, *other.shape[1:3], tests.shape[1], bool(grads), TILE // lanes, lanes
    with torch.cuda.device_of(own):
        kernel[triton.cdiv(area, TILE // lanes), batch](own, other, points, tests, *grads or (tests, tests), *sizes)


class Probe(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, other: Tensor, points: Tensor) -> Tensor:
        own, other = (each.permute(0, 2, 3, 1).contiguous() for each in (own, other))
        points = points.contiguous()
        _launch(own, other, points, tests := torch.empty_like(points[:, 0]))
        ctx.save_for_backward(own, other, points)
        return tests

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        own, other, points = ctx.saved_tensors
        grads = torch.empty_like(own), torch.zeros_like(other, dtype=torch.float32)
        _launch(own, other, points, grad.contiguous(), *grads)
        return *(each.permute(0, 3, 1, 2) for each in grads), None


probe = Probe.apply
