"""The Python side of vectors.c."""

from typing import Any

from torch import Tensor
from torch.autograd.function import once_differentiable

from tacitflow.ops.cpu.build import channels_last, new_floats, new_image, run
from tacitflow.ops.cpu.function import Kernel

MOST_PLACES = 64


class Unit(Kernel):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, floor: float) -> tuple[Tensor, Tensor]:
        units, lengths = new_image(vectors, vectors.shape[1]), new_floats(len(vectors), 1, *vectors.shape[2:])
        run("unit", channels_last(vectors), units, lengths, lengths.numel(), vectors.shape[1], float(floor))
        ctx.save_for_backward(units, lengths)
        return units, lengths

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, for_lengths: Tensor) -> tuple[Tensor, None]:
        units, lengths = ctx.saved_tensors
        for_vectors, sizes = new_image(units, units.shape[1]), (lengths.numel(), units.shape[1])
        run("unit_backward", channels_last(grad), for_lengths.contiguous(), units, lengths, for_vectors, *sizes)
        return for_vectors, None


class Peak(Kernel):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, table: Tensor, sharpness: float) -> tuple[Tensor, Tensor]:
        scores, (batch, places, height, width) = channels_last(scores), scores.shape
        moments = new_floats(batch, 6, height, width)
        ctx.numbers = batch, height * width, places, float(sharpness)
        run("peak", scores, table, moments, *ctx.numbers)
        ctx.save_for_backward(scores, table, moments)
        step, rest = moments[:, :2].clone(), moments[:, 2:].detach()
        ctx.mark_non_differentiable(rest)
        return step, rest

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor, None, None]:
        for_scores = new_image(grad, ctx.numbers[2])
        run("peak_backward", grad.contiguous(), *ctx.saved_tensors, for_scores, *ctx.numbers)
        return for_scores, None, None


def unit_of_sum(one: Tensor, two: Tensor, floor: float, factor: Tensor | None) -> Tensor:
    """Without a gradient."""
    batch, channels, height, width = one.shape
    factor = None if factor is None else factor.expand(batch, 1, height, width).contiguous()
    given, units = (channels_last(one), channels_last(two.expand_as(one)), factor), new_image(one, channels)
    run("unit_of_sum", *given, units, batch * height * width, channels, float(floor))
    return units
