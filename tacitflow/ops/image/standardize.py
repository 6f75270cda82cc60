"""Frames in units of their pair's deviation, so that neither gain nor offset matters."""

import torch
from torch import Tensor

from tacitflow.ops import cpu
from tacitflow.ops.cpu.build import new_channels_last, new_floats, run
from tacitflow.ops.image.layout import channels_last, swap

BLANK = 1e-10  # a variance


def standardize(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Both frames in one batch. Then each one's pair's variance in those units: 1, except for a blank pair."""
    if cpu.takes_without_gradient(first, second) and first.shape == second.shape and first.shape[1] == 3:
        return _by_kernel(channels_last(first), channels_last(second))
    frames = torch.cat([first, second])
    frames -= frames.mean(3, keepdim=True).mean(2, keepdim=True)  # one long sum would drift in onnxruntime
    variance = frames.norm(dim=3, keepdim=True).square().mean(dim=(1, 2), keepdim=True) / frames.shape[3]
    variance = (variance + swap(variance)) / 2
    scale, contrast = (variance + BLANK).rsqrt(), variance.detach() / (variance.detach() + BLANK)
    return frames * scale if frames.requires_grad else frames.mul_(scale), contrast


def _by_kernel(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    count, _, height, width = first.shape
    frames, contrast = new_channels_last(2 * count, 3, height, width), new_floats(count, 1, 1, 1)
    rows = new_floats(2 * height, 4)
    for pair in zip(first, second, frames[:count], frames[count:], contrast, strict=True):
        run("standardize", *pair, rows, height, width, BLANK)
    return frames, contrast.repeat(2, 1, 1, 1)
