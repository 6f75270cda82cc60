"""The Python side of filters.c."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from tacitflow.ops.cpu.build import ask, channels_last, new_floats, run

MOST_FILTERS = 16


class Filter(torch.autograd.Function):
    """Has no gradient for the image."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, kernels: Tensor) -> Tensor:
        image, count = channels_last(image), len(kernels)
        ctx.save_for_backward(image)
        weights = F.pad(kernels.permute(2, 3, 1, 0), (0, MOST_FILTERS - count)).contiguous()
        out = new_floats(len(image), *((side + 1) // 2 for side in image.shape[2:]), count)
        run("filter", image, weights, out, _lines(image), count, *image.shape)
        return out.permute(0, 3, 1, 2).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        (image,), count = ctx.saved_tensors, grad.shape[1]
        sums = grad.new_zeros(torch.get_num_threads(), 6, 6, image.shape[1], MOST_FILTERS)
        run("filter_backward", image, channels_last(grad), sums, _lines(image), count, *image.shape)
        return None, sums.sum(0).permute(3, 2, 0, 1)[:count]


class Double(torch.autograd.Function):
    """Its transpose is four times `halve`, which is much faster than torch's gradient."""

    @staticmethod
    def forward(ctx: Any, image: Tensor) -> Tensor:
        return F.interpolate(image, scale_factor=2.0, mode="bilinear")

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return halve(grad).mul_(4)


def halve(image: Tensor) -> Tensor:
    """Without a gradient. A contiguous image goes as one of a single channel for each of its own."""
    if image.shape[1] > 1 and image.is_contiguous():
        return halve(image.flatten(0, 1)[:, None])[:, 0].unflatten(0, image.shape[:2])
    out = new_floats(len(image), *((side + 1) // 2 for side in image.shape[2:]), image.shape[1])
    run("halve", channels_last(image), out, _lines(image), *image.shape)
    return out.permute(0, 3, 1, 2)


def _lines(image: Tensor) -> Tensor:
    return new_floats(torch.get_num_threads(), ask("lines_size", image.shape[1], image.shape[3]))
