"""The Python side of box.c."""

from typing import Any

import torch
from torch import Tensor

from tacitflow.ops.cpu.build import channels_last, run
from tacitflow.ops.cpu.function import Kernel


class BoxMean(Kernel):
    """With zero outside, the filter is its own transpose."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, side: int) -> Tensor:
        ctx.side = side
        return box_mean(image, side, repeats=False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return BoxMean.apply(grad, ctx.side), None


def box_mean(image: Tensor, side: int, repeats: bool, middle: float = 1) -> Tensor:
    """Without a gradient. A contiguous image goes as one of a single channel for each of its own."""
    batch, channels, height, width = image.shape
    if image.is_contiguous():
        batch, channels = batch * channels, 1
    else:
        image = channels_last(image)
    mean, lines = torch.empty_like(image), image.new_empty(torch.get_num_threads(), width + side, channels)
    run("box_mean", image, mean, lines, batch, channels, height, width, side // 2, int(repeats), float(middle))
    return mean
