"""Harder views of a pair for self-teaching, with the flow carried along."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.formats.frames import Size
from tacitflow.ops.image.segments import resize_ids

SMALLEST_VIEW = 16  # px on a side


class View(NamedTuple):
    first: Tensor  # N x 3 x H x W
    second: Tensor
    flow: Tensor  # N x 2 x H x W; or N x 4 x H x W, with the backward flow after the forward one
    visible: Tensor  # N x 1 x H x W
    segments: Tensor | None = None  # N x 2 x H x W


def random_window(shape: Sequence[int], size: Size, rng: np.random.Generator) -> tuple[slice, slice]:
    top, left = (int(rng.integers(shape[axis] - size[axis] + 1)) for axis in (0, 1))
    return slice(top, top + size[0]), slice(left, left + size[1])


def crop_view(view: View, size: tuple[int, int], rngs: Sequence[np.random.Generator]) -> View:
    """A random crop of each sample. Pixels that now leave the view keep their flow and stay visible."""
    windows = [random_window(view.flow.shape[-2:], size, rng) for rng in rngs]

    def crop(part: Tensor) -> Tensor:
        return torch.stack([part[n, :, y, x] for n, (y, x) in enumerate(windows)])

    segments = None if view.segments is None else crop(view.segments)
    return View(crop(view.first), crop(view.second), crop(view.flow), crop(view.visible), segments)


def inner_view(view: View, margin: int) -> View:
    """All but `margin` px on each side, enlarged to the old size."""
    height, width = view.flow.shape[-2:]
    inner = (..., slice(margin, height - margin), slice(margin, width - margin))
    first, second, flow, visible = (F.interpolate(part[inner], (height, width), mode="bilinear") for part in view[:4])
    zoom = flow.new_tensor([side / (side - 2 * margin) for side in (width, height)]).repeat(flow.shape[1] // 2)
    segments = None if view.segments is None else resize_ids(view.segments[inner], (height, width))
    return View(first, second, flow * zoom.view(1, -1, 1, 1), visible, segments)
