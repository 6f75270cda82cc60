"""The Python side of filters.c."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from tacitflow.ops.cpu.build import ask, channels_last, new_channels_last, new_floats, run
from tacitflow.ops.cpu.function import Kernel

MOST_FILTERS = 16


class Filter(Kernel):
    """Has no gradient for the image."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, kernels: Tensor) -> Tensor:
        image, count = channels_last(image), len(kernels)
        ctx.save_for_backward(image)
        weights = F.pad(kernels.permute(2, 3, 1, 0), (0, MOST_FILTERS - count)).contiguous()
        out = new_channels_last(len(image), count, *((side + 1) // 2 for side in image.shape[2:]))
        run("filter", image, weights, out, _lines(*image.shape[1::2]), count, *image.shape)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        (image,), count = ctx.saved_tensors, grad.shape[1]
        sums = grad.new_zeros(torch.get_num_threads(), 6, 6, image.shape[1], MOST_FILTERS)
        run("filter_backward", image, channels_last(grad), sums, _lines(*image.shape[1::2]), count, *image.shape)
        return None, sums.sum(0).permute(3, 2, 0, 1)[:count]


class Double(Kernel):
    """Its transpose is four times `halve`, which is much faster than torch's gradient."""

    @staticmethod
    def forward(ctx: Any, image: Tensor) -> Tensor:
        return double(image, [2 * side for side in image.shape[2:]])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return halve(grad).mul_(4)


def halve(image: Tensor) -> Tensor:
    """Without a gradient."""
    return _resized("halve", image, [(side + 1) // 2 for side in image.shape[2:]])


def double(image: Tensor, size: Sequence[int]) -> Tensor:
    """Without a gradient, and cut to at most that size."""
    size = [min(wanted, 2 * side) for wanted, side in zip(size, image.shape[2:], strict=True)]
    return _resized("enlarge", image, size, *size)


def _resized(kernel: str, image: Tensor, size: Sequence[int], *more: int) -> Tensor:
    """A planar image goes as one of a single channel for each of its own."""
    batch, channels, height, width = image.shape
    if channels > 1 and image.stride(1) == 1:
        image, out = channels_last(image), new_channels_last(batch, channels, *size)
    else:
        image, out = image.contiguous(), new_floats(batch, channels, *size)
        batch, channels = batch * channels, 1
    run(kernel, image, out, _lines(channels, width), batch, channels, height, width, *more)
    return out


def _lines(channels: int, width: int) -> Tensor:
    return new_floats(torch.get_num_threads(), ask("lines_size", channels, width))
