"""Harder views of a pair for self-teaching, with the flow carried along."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.augment.motions import mapped
from tacitflow.config.augmentation import AffineConfig
from tacitflow.formats.frames import Size
from tacitflow.ops.image.segments import ids_at, resize_ids
from tacitflow.ops.image.warp import pixel_grid, sample

MAX_DRAWS = 500
MAX_NOISE = 0.04
_CORNERS = np.array([[-1, 1, -1, 1], [-1, -1, 1, 1], [1, 1, 1, 1]])


class View(NamedTuple):
    first: Tensor  # N x 3 x H x W
    second: Tensor
    flow: Tensor  # N x 2 x H x W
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
    """All but `margin` px on each side, enlarged to the old size. The flow may hold several, one after the other."""
    height, width = view.flow.shape[-2:]
    inner = (..., slice(margin, height - margin), slice(margin, width - margin))
    first, second, flow, visible = (F.interpolate(part[inner], (height, width), mode="bilinear") for part in view[:4])
    zoom = flow.new_tensor([side / (side - 2 * margin) for side in (width, height)]).repeat(flow.shape[1] // 2)
    segments = None if view.segments is None else resize_ids(view.segments[inner], (height, width))
    return View(first, second, flow * zoom.view(1, -1, 1, 1), visible, segments)


def affine_view(view: View, config: AffineConfig, rngs: Sequence[np.random.Generator]) -> View:
    """Each sample under a random affine map, with a small further one for frame 2; then flips and noise."""
    height, width = view.flow.shape[-2:]
    to_pixels = np.array([[(width - 1) / 2, 0, (width - 1) / 2], [0, (height - 1) / 2, (height - 1) / 2], [0, 0, 1]])
    maps = to_pixels @ np.stack([_draw_maps(config, rng) for rng in rngs], axis=1) @ np.linalg.inv(to_pixels)
    grid = pixel_grid(view.flow)
    source1, source2 = (mapped(inverse, grid) for inverse in np.linalg.inv(maps))
    frames = torch.stack([sample(view.first, source1), sample(view.second, source2)], dim=1)
    if config.add_noise:
        frames = torch.stack([_add_noise(pair, rng) for pair, rng in zip(frames, rngs, strict=True)])
    flow = mapped(maps[1], source1 + sample(view.flow, source1)) - grid
    segments = view.segments
    if segments is not None:
        segments = torch.cat([ids_at(segments[:, :1], source1), ids_at(segments[:, 1:], source2)], dim=1)
    return View(frames[:, 0], frames[:, 1], flow, sample(view.visible, source1), segments)


def fitting_map(config: AffineConfig, frame: int, onto: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """A random map, after `onto`, whose view lies inside the frame; None if no draw gives one.

    Maps are 3 x 3, from the frame to the view, in coordinates that span [-1, 1]. `frame` (0 or 1) picks the ranges.
    """
    ranges = [(ends[2 * frame], ends[2 * frame + 1]) for ends in (config.zoom, config.squeeze, config.rotate)]
    for _ in range(MAX_DRAWS):
        zoom, squeeze, angle = (rng.uniform(low, high) for low, high in ranges)
        drawn = np.eye(3)
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        drawn[:2, :2] = rotation * [zoom * squeeze, zoom / squeeze]
        drawn[:2, 2] = config.trans[frame] * rng.uniform(-0.5, 0.5, 2)
        if np.abs(np.linalg.solve(drawn @ onto, _CORNERS)).max() <= 1 + 1e-9:
            return drawn @ onto
    return None


def _draw_maps(config: AffineConfig, rng: np.random.Generator) -> np.ndarray:
    maps = [np.eye(3)]
    for frame in (0, 1):
        drawn = fitting_map(config, frame, maps[-1], rng)
        maps.append(maps[-1] if drawn is None else drawn)
    mirror = [-1 if allowed and rng.random() < 0.5 else 1 for allowed in (config.hflip, config.vflip)]
    return np.diag([*mirror, 1]) @ np.stack(maps[1:])


def _add_noise(frames: Tensor, rng: np.random.Generator) -> Tensor:
    generator = torch.Generator(frames.device).manual_seed(int(rng.integers(2**63)))
    noise = torch.randn(frames.shape, generator=generator, device=frames.device, dtype=frames.dtype)
    return (frames + rng.uniform(0, MAX_NOISE) * noise).clamp(0, 1)
