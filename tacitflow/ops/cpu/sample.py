"""The Python side of sample.c."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tacitflow.ops.cpu.build import channels_last, new_floats, new_image, run
from tacitflow.ops.cpu.function import Kernel
from tacitflow.ops.cpu.image import described


class Sample(Kernel):
    @staticmethod
    def forward(ctx: Any, image: Tensor, points: Tensor, repeats: bool) -> Tensor:
        image = channels_last(image)
        points = points.expand(len(image), 2, -1, -1).contiguous()
        ctx.save_for_backward(image, points)
        ctx.numbers, found = (*image.shape, points.shape[2:].numel(), int(repeats)), new_image(points, image.shape[1])
        run("sample", image, points, found, *ctx.numbers)
        return found

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        image, points = ctx.saved_tensors
        grads = torch.zeros_like(image) if ctx.needs_input_grad[0] else None, torch.empty_like(points)
        run("sample_backward", channels_last(grad), image, points, *grads, *ctx.numbers)
        return *grads, None


def sample_planes(image: Tensor, points: Tensor, repeats: bool) -> Tensor:
    """Without a gradient, and with the channels first."""
    points = points.expand(len(image), 2, -1, -1).contiguous()
    found = new_floats(*image.shape[:2], *points.shape[2:])
    run("sample_planes", image.contiguous(), points, found, *image.shape, points.shape[2:].numel(), repeats)
    return found


def seen_along(flow: Tensor, finer: Tensor, image: Tensor, colour: Tensor, opposite: Tensor) -> list[Tensor]:
    """Without a gradient."""
    batch, _, *size = flow.shape
    image, colour = image.expand(batch, 3, *finer.shape[2:]), colour.expand(batch, 3, *size)
    seen = [new_image(image, 3), new_image(flow, 3), new_floats(batch, 1, *size), new_floats(batch, 2, *size)]
    given = channels_last(image), channels_last(colour), opposite.expand_as(flow).contiguous()
    run("seen_along", described(flow, finer, *seen), *given, batch, *size, *image.shape[2:])
    return seen
