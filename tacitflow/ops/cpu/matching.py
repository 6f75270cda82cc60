"""The Python side of correlation.c and census.c."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tacitflow.ops.cpu.build import channels_last, new_floats, new_image, run
from tacitflow.ops.cpu.function import Kernel


class Correlation(Kernel):
    """The channels must be a multiple of `WIDEST_VECTOR`."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, radius: int) -> Tensor:
        first, second = channels_last(first), channels_last(second.expand_as(first))
        ctx.save_for_backward(first, second)
        ctx.radius, costs = radius, new_image(first, (2 * radius + 1) ** 2)
        padded = new_floats(*first.shape[:2], *(side + 2 * radius for side in first.shape[2:]))
        run("correlation", first, second, padded, costs, *first.shape, radius)
        return costs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        first, second = ctx.saved_tensors
        grads = [new_image(first, first.shape[1]) for _ in range(2)]
        run("correlation_backward", channels_last(grad), first, second, *grads, *first.shape, ctx.radius)
        return *grads, None


class Census(Kernel):
    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, radius: int) -> Tensor:
        first, second = first.contiguous(), second.expand_as(first).contiguous()
        ctx.save_for_backward(first, second)
        ctx.radius, distance = radius, torch.zeros_like(first)
        run("census", first, second, distance, len(first), *first.shape[2:], radius)
        return distance

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        def gradient(own: Tensor, other: Tensor) -> Tensor:
            total = torch.zeros_like(own)
            run("census_backward", grad.contiguous(), own, other, total, len(own), *own.shape[2:], ctx.radius)
            return total

        (first, second), needed = ctx.saved_tensors, ctx.needs_input_grad
        return gradient(first, second) if needed[0] else None, gradient(second, first) if needed[1] else None, None
