"""The blur of a lens and of motion."""

import math

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.ops import cpu
from tacitflow.ops.constants import constant
from tacitflow.ops.image.warp import pixel_grid, sample

# Motion blur takes the mean at both ends of a share of the streak, in each pass whose least mean length, in px, it has.
PASSES = ((1 / 4, 0.5), (1 / 8, 1), (1 / 16, 2))


def gaussian(sigma: float, largest: float) -> np.ndarray:
    """Taps out to three deviations, and zeros out to three times the `largest`."""
    offsets = np.arange(-math.ceil(3 * largest), math.ceil(3 * largest) + 1)
    weights = np.exp(-0.5 * (offsets / max(sigma, 1e-3)) ** 2) * (np.abs(offsets) <= math.ceil(3 * sigma))
    return weights / weights.sum()


def filtered(frames: Tensor, taps: Tensor, outside: str = "replicate") -> Tensor:
    """Each of N x C x H x W under its own N x T x 1 x 1 taps, along both axes."""
    (count, channels), side = frames.shape[:2], taps.shape[1]
    kernels = taps.reshape(count, 1, side).expand(-1, channels, -1).reshape(-1, 1, 1, side)
    planes = F.pad(frames.flatten(0, 1)[None], [side // 2] * 4, mode=outside)
    return F.conv2d(F.conv2d(planes, kernels, groups=len(kernels)), kernels.mT, groups=len(kernels)).view_as(frames)


def blur(frames: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur of N x C x H x W, with the border repeated."""
    if cpu.takes(frames):
        return blur_in_place(frames.clone(memory_format=torch.contiguous_format), sigma)
    return filtered(frames, frames.new_tensor(gaussian(sigma, sigma)).expand(len(frames), -1))


def blur_in_place(frames: Tensor, sigma: float) -> Tensor:
    """The same by OpenCV, on contiguous frames."""
    side = 2 * math.ceil(3 * sigma) + 1
    for plane in frames.flatten(0, 1).numpy():
        cv2.GaussianBlur(plane, (side, side), sigma, plane, borderType=cv2.BORDER_REPLICATE)
    return frames


def motion_blur(image: Tensor, streak: Tensor) -> Tensor:
    """Along the way that each pixel goes while the shutter is open. Both frames of a pair get the same passes."""
    length, grid = streak.abs().mean().item(), pixel_grid(streak)
    for share in (share for share, least in PASSES if length >= least):
        image = sample(image, grid.add(streak, alpha=share)).lerp_(sample(image, grid.sub(streak, alpha=share)), 0.5)
    return image


def motion_blur_batch(images: Tensor, streaks: Tensor, boxes: tuple[Tensor, Tensor, Tensor] | None = None) -> Tensor:
    """The same on 2 x N x C x H x W.

    With `boxes`, it is as if each pair were cut to one: its first and last (x, y), and the weights of a mean over it.
    """
    lengths = streaks.abs().mean(dim=(0, 2))[:, None]
    lengths = (lengths * boxes[2]).sum((2, 3), keepdim=True) if boxes else lengths.mean((2, 3), keepdim=True)
    grid, flat = pixel_grid(streaks)[:, :, None], images.flatten(0, 1)
    for share, least in PASSES:
        streak = torch.where(lengths >= least, streaks, 0)[:, :, :, None]  # a teacher's flow need not be finite
        ends = torch.addcmul(grid, streak, constant((share, -share), streak).view(2, 1, 1)).flatten(3, 4)
        ends = ends.clamp_(*boxes[:2]) if boxes else ends
        flat = sample(flat, ends.flatten(0, 1)).unflatten(2, (2, -1)).mean(2)
    return flat.unflatten(0, (2, -1))
