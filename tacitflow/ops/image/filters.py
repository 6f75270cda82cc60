"""Filters on N x C x H x W tensors: local means, and the steps of a pyramid."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.ops import cpu
from tacitflow.ops.constants import made_once
from tacitflow.ops.cpu import box, filters
from tacitflow.ops.cpu.filters import MOST_FILTERS, Double, Filter
from tacitflow.ops.image.layout import corner
from tacitflow.ops.image.warp import full_precision, no_autocast
from tacitflow.ops.reference import plain_form_wanted
from tacitflow.ops.sizes import lesser


def box_mean(image: Tensor, side: int) -> Tensor:
    """The mean over a square of odd `side`, with zero outside, in the image's own precision."""
    if cpu.takes(image):
        return box.BoxMean.apply(image, side)
    with no_autocast(image):
        return _box_by_convolution(image, side, side // 2)


def local_mean(image: Tensor, side: int) -> Tensor:
    """The same, with the border repeated. It is never in half precision, which cannot tell a flow from its mean."""
    if cpu.takes_without_gradient(image):
        return box.box_mean(image, side, repeats=True)
    with no_autocast(image):
        return _box_by_convolution(F.pad(full_precision(image), [side // 2] * 4, mode="replicate"), side, 0)


def _box_by_convolution(image: Tensor, side: int, padding: int) -> Tensor:
    return blur(image, (1,) * side, padding=padding)


def blur(image: Tensor, taps: tuple[int, ...], stride: int = 1, padding: int = 0) -> Tensor:
    """Each channel convolved with these taps along both axes, which are scaled to sum to 1."""
    kernels = _kernels(taps, image.shape[1], image.dtype, image.device)
    return F.conv2d(image, kernels, stride=stride, padding=padding, groups=len(kernels))


@made_once(128)
def _kernels(taps: tuple[int, ...], channels: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    kernel = [[down * across / sum(taps) ** 2 for across in taps] for down in taps]
    return torch.tensor(kernel, dtype=dtype, device=device).repeat(channels, 1, 1, 1)


def pad_for_halving(image: Tensor, margin: int) -> Tensor:
    """The border repeated `margin` times all round, and once more at the end, which only a side of odd length needs."""
    return F.pad(image, (margin, margin + 1, margin, margin + 1), mode="replicate")


def filter_and_halve(image: Tensor, kernels: Tensor) -> Tensor:
    """The responses to K x C x 6 x 6 filters, on the grid that `halve` gives."""
    if (
        len(kernels) <= MOST_FILTERS
        and kernels.shape[1:] == (image.shape[1], 6, 6)
        and cpu.takes_without_gradient(image)
    ):
        return Filter.apply(image, kernels)
    return F.conv2d(pad_for_halving(image, 2), kernels, stride=2)


def halve(image: Tensor) -> Tensor:
    """Blurred, at half the size rounded up. A new pixel's centre lies amid 2 x 2 old ones."""
    if cpu.takes_without_gradient(image):
        return filters.halve(image)
    return blur(pad_for_halving(image, 1), (1, 3, 3, 1), stride=2)


def double(image: Tensor, size: Sequence[int]) -> Tensor:
    """Bilinearly back to the (height, width) that `halve` was given."""
    if cpu.takes_without_gradient(image):
        return filters.double(image, size)
    doubled = Double.apply(image) if cpu.takes(image) else F.interpolate(image, scale_factor=2.0, mode="bilinear")
    return corner(doubled, size)


def shrink_to(image: Tensor, most: int) -> Tensor:
    """Without aliasing, until its two sides add up to about the `most` pixels. A smaller image may come back itself."""
    height, width = image.shape[2:]
    rows, columns = (lesser(side, side * most // (height + width) + 1) for side in (height, width))
    if plain_form_wanted():  # as products, since runtimes differ in what they mean by resizing without aliasing
        with no_autocast(image):
            return _tents(height, rows, image) @ image @ _tents(width, columns, image).mT
    if (rows, columns) == (height, width):
        return image
    return F.interpolate(image, (rows, columns), mode="bilinear", antialias=True)


def _tents(old: int, new: int, like: Tensor) -> Tensor:
    """new x old: each old pixel's share in each new one."""
    olds, news = (torch.arange(count, dtype=like.dtype, device=like.device) + 0.5 for count in (old, new))
    shares = (1 - (olds * new / old - news[:, None]).abs()).relu()
    return shares / shares.sum(1, keepdim=True)
