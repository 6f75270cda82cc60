"""The sweeps of the variational step, in fp32. The system is symmetric, so its gradient is swept in the same way."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from tacitflow.ops.constants import constant

BLOCK = 256  # pixels of a program


@triton.jit
def own_pixels(area: int, width: int, PIXELS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Their places in images of 2 and of 3 channels; which of them exist; and which have each neighbour."""
    start, place = tl.program_id(1).to(tl.int64) * area, tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    real, x = place < area, place % width
    left, right, above = real & (x > 0), real & (x < width - 1), real & (place >= width)
    return 2 * start + place, 3 * start + place, real, left, right, above, place < area - width


@triton.jit
def pull(plane: tl.tensor, links: tl.tensor, area: int, width: int, PIXELS: tl.constexpr) -> tl.tensor:
    """The sum of the four neighbours, each times its link."""
    here, _, _, left, right, above, below = own_pixels(area, width, PIXELS)
    plane, links = plane + here, links + here
    total = tl.load(links - 1, left, 0) * tl.load(plane - 1, left, 0)
    total += tl.load(links, right, 0) * tl.load(plane + 1, right, 0)
    total += tl.load(links + area - width, above, 0) * tl.load(plane - width, above, 0)
    return total + tl.load(links + area, below, 0) * tl.load(plane + width, below, 0)


@triton.jit
def sweep_kernel(
    inverse: tl.tensor,
    force: tl.tensor,
    links: tl.tensor,
    now: tl.tensor,
    sum_before: tl.tensor,
    next_sum: tl.tensor,
    next_step: tl.tensor,
    of_force: float,
    of_pull: float,
    of_before: float,
    area: int,
    width: int,
    PIXELS: tl.constexpr,
) -> None:
    """A weighted sum of the force, the present step's pull and an earlier sum; and the inverse times that sum."""
    here, own, real, _, _, _, _ = own_pixels(area, width, PIXELS)
    u = of_force * tl.load(force + here, real, 0) + of_pull * pull(now, links, area, width, PIXELS)
    v = of_force * tl.load(force + area + here, real, 0) + of_pull * pull(now + area, links, area, width, PIXELS)
    u += of_before * tl.load(sum_before + here, real, 0)
    v += of_before * tl.load(sum_before + area + here, real, 0)
    tl.store(next_sum + here, u, real)
    tl.store(next_sum + area + here, v, real)
    xy = tl.load(inverse + 2 * area + own, real, 0)
    tl.store(next_step + here, tl.load(inverse + own, real, 0) * u + xy * v, real)
    tl.store(next_step + area + here, tl.load(inverse + area + own, real, 0) * v + xy * u, real)


@triton.jit
def gradient_kernel(
    force: tl.tensor,
    links: tl.tensor,
    omegas: tl.tensor,
    steps: tl.tensor,
    grads: tl.tensor,
    solved: tl.tensor,
    for_inverse: tl.tensor,
    for_force: tl.tensor,
    for_links: tl.tensor,
    stride: int,
    area: int,
    width: int,
    SWEEPS: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """Sums over the sweeps. `steps` starts at what the first one read; `grads` and `solved` end at its gradient."""
    here, own, real, _, right, _, below = own_pixels(area, width, PIXELS)
    zero = tl.zeros((PIXELS,), tl.float32)
    xy, across, down = zero, zero, zero
    for channel in tl.static_range(2):
        plane, other, diagonal, total = channel * area, (1 - channel) * area, zero, zero
        step, grad, sent = steps + plane, grads + here, solved + plane + here
        for sweep in range(SWEEPS):
            omega = tl.load(omegas + sweep)
            pulled = omega * (tl.load(force + plane + here, real, 0) + pull(step, links, area, width, PIXELS))
            diagonal += tl.load(grad + plane, real, 0) * pulled
            xy += tl.load(grad + other, real, 0) * pulled
            mine, read = omega * tl.load(sent, real, 0), omega * tl.load(step + here, real, 0)
            total += mine
            across += mine * tl.load(step + here + 1, right, 0) + read * tl.load(sent + 1, right, 0)
            down += mine * tl.load(step + here + width, below, 0) + read * tl.load(sent + width, below, 0)
            step, grad, sent = step + stride, grad - stride, sent - stride
        tl.store(for_inverse + plane + own, diagonal, real)
        tl.store(for_force + plane + here, total, real)
    tl.store(for_inverse + 2 * area + own, xy, real)
    tl.store(for_links + here, across, real)
    tl.store(for_links + area + here, down, real)


def _launch(kernel: Any, like: Tensor, arguments: Sequence[Any], **constants: int) -> None:
    batch, _, height, width = like.shape
    with torch.cuda.device_of(like):
        kernel[triton.cdiv(height * width, BLOCK), batch](*arguments, height * width, width, PIXELS=BLOCK, **constants)


def _swept(system: Sequence[Tensor], weights: Sequence[Sequence[float]], kept: int) -> tuple[Tensor, Tensor]:
    """The sums and the steps, from two of zero. Each is at its number modulo `kept`."""
    force = system[1]
    both = force.new_empty(2, kept, *force.shape)
    both[:, :2] = 0
    sums, steps = (each.unbind() for each in both)
    for sweep, own in enumerate(weights):
        before, now, new = ((sweep + later) % kept for later in range(3))
        _launch(sweep_kernel, force, [*system, steps[now], sums[before], sums[new], steps[new], *map(float, own)])
    return both[0], both[1]


class Sweeps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inverse: Tensor, force: Tensor, links: Tensor, omegas: Sequence[float]) -> Tensor:
        system = [each.contiguous() for each in (inverse, force, links)]
        kept = len(omegas) + 2 if any(ctx.needs_input_grad) else 2
        steps = _swept(system, [(omega, omega, 1 - omega) for omega in omegas], kept)[1]
        ctx.save_for_backward(*system, steps)
        ctx.omegas = omegas
        return steps[(len(omegas) + 1) % kept].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (inverse, force, links, steps), omegas = ctx.saved_tensors, ctx.omegas
        earlier = [(0, omega, 1 - later) for omega, later in zip(omegas[:0:-1], [1, *omegas[:1:-1]], strict=False)]
        grads, solved = _swept([inverse, grad.contiguous(), links], [(1, 0, 0), *earlier], len(steps))
        results = [torch.empty_like(each) for each in (inverse, force, links)]
        given = [force, links, constant(tuple(omegas), force), steps[1], grads[-1], solved[-1]]
        _launch(gradient_kernel, force, [*given, *results, force.numel()], SWEEPS=len(omegas))
        return *results, None


sweeps = Sweeps.apply
