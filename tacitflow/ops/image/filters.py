"""Filters on N x C x H x W tensors: local means, and the steps of a pyramid."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from tacitflow.ops import cpu
from tacitflow.ops.cpu import box, filters
from tacitflow.ops.cpu.filters import MOST_FILTERS, Filter


def box_mean(image: Tensor, side: int) -> Tensor:
    """The mean over a square of odd `side`, with zero outside."""
    return box.BoxMean.apply(image, side) if cpu.takes(image) else _box_by_convolution(image, side, side // 2)


def local_mean(image: Tensor, side: int) -> Tensor:
    """The same, with the border repeated."""
    if _suits_kernel(image):
        return box.box_mean(image, side, repeats=True)
    return _box_by_convolution(F.pad(image, [side // 2] * 4, mode="replicate"), side, 0)


def _box_by_convolution(image: Tensor, side: int, padding: int) -> Tensor:
    channels = image.shape[1]
    return F.conv2d(image, image.new_full((channels, 1, side, side), side**-2), padding=padding, groups=channels)


def pad_to_even(image: Tensor, margin: int) -> Tensor:
    """The border repeated `margin` times all round, and once more at the end of a side of odd length."""
    height, width = image.shape[-2:]
    return F.pad(image, (margin, margin + width % 2, margin, margin + height % 2), mode="replicate")


def filter_and_halve(image: Tensor, kernels: Tensor) -> Tensor:
    """The responses to K x C x 6 x 6 filters, on the grid that `halve` gives."""
    if len(kernels) <= MOST_FILTERS and kernels.shape[1:] == (image.shape[1], 6, 6) and _suits_kernel(image):
        return Filter.apply(image, kernels)
    return F.conv2d(pad_to_even(image, 2), kernels, stride=2)


def halve(image: Tensor) -> Tensor:
    """Blurred, at half the size rounded up. A new pixel's centre lies amid 2 x 2 old ones."""
    if _suits_kernel(image):
        return filters.halve(image)
    taps, channels = image.new_tensor([1, 3, 3, 1]) / 8, image.shape[1]
    return F.conv2d(pad_to_even(image, 1), taps.outer(taps).expand(channels, 1, 4, 4), stride=2, groups=channels)


def _suits_kernel(image: Tensor) -> bool:
    return not image.requires_grad and cpu.takes(image)


def double(image: Tensor, size: Sequence[int]) -> Tensor:
    """Bilinearly back to the (height, width) that `halve` was given."""
    return F.interpolate(image, scale_factor=2.0, mode="bilinear")[..., : size[0], : size[1]]
