"""Sweeps of a stencil in a few large operations each, for devices on which every call costs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tacitflow.ops.constants import constant


class StencilSweeps(torch.autograd.Function):
    """From zero, for each omega: next = before + omega (bias + stencil * the present one's neighbours - before).

    Images are flat: `bias` is N x 2 x HW. `stencil` is N x 2 x 2 x 2 x 2 x HW, by the component that it gives, the one
    that it reads, and the neighbour: above, right; left, below. It must be zero for neighbours outside the frame.
    """

    @staticmethod
    def forward(ctx: Any, stencil: Tensor, bias: Tensor, width: int, omegas: Sequence[float]) -> Tensor:
        batch, _, pixels = bias.shape
        kept = len(omegas) + 2 if any(ctx.needs_input_grad) else 2  # without a gradient, two take turns
        padded = bias.new_zeros(kept, batch, 2, pixels + 2 * width)
        steps, around = padded[..., width:-width].unbind(), _around(padded, width).unbind()
        # The bias comes last, so that one sum takes it in. On Apple's GPUs, padding so long a tensor loses data.
        terms = bias[:, :, None].repeat(1, 1, 9, 1)
        products = terms[:, :, :8].view(stencil.shape)
        for sweep, omega in enumerate(omegas):
            torch.mul(stencil, around[(sweep + 1) % kept], out=products)
            torch.lerp(steps[sweep % kept], terms.sum(2), omega, out=steps[(sweep + 2) % kept])
        ctx.save_for_backward(stencil, padded)
        ctx.width, ctx.omegas = width, omegas
        return steps[(len(omegas) + 1) % kept].detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (stencil, padded), width, omegas = ctx.saved_tensors, ctx.width, ctx.omegas
        around, zero = _around(padded, width).unbind(), constant(0, grad)
        for_stencil, grads = torch.zeros_like(stencil), grad.repeat(len(omegas), 1, 1, 1)
        # What each pixel sends to a neighbour is written at that neighbour's place.
        batch, _, length = padded.shape[1:]
        got = grad.new_zeros(batch, 2, 8, length)
        strides = 16 * length, 4 * length, 8 * length, 2 * length + width - 1, length + width + 1, 1
        sent = got.as_strided(stencil.shape, strides)
        for sweep in range(len(omegas) - 1, 0, -1):  # the first one reads only zeros
            spread = grads[sweep, :, :, None, None, None]
            for_stencil.addcmul_(spread, around[sweep + 1], value=omegas[sweep])
            torch.addcmul(zero, stencil, spread, value=omegas[sweep], out=sent)
            earlier = torch.sum(got[..., width:-width], 2, out=grads[sweep - 1])
            if sweep + 1 < len(omegas):
                earlier.add_(grads[sweep + 1], alpha=1 - omegas[sweep + 1])
        return for_stencil, grads.mul_(constant(tuple(omegas), grad).view(-1, 1, 1, 1)).sum(0), None, None


def _around(padded: Tensor, width: int) -> Tensor:
    """K x N x 2 x (W + HW + W) as a view of each pixel's four neighbours, K x N x 1 x 2 x 2 x 2 x HW."""
    count, batch, _, length = padded.shape
    shape = (count, batch, 1, 2, 2, 2, length - 2 * width)
    return padded.as_strided(shape, (*padded.stride()[:2], 0, length, width - 1, width + 1, 1))
