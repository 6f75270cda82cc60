"""Sampling, warping and resizing. Pixel centres lie at whole coordinates, which are never held in half precision."""

from contextlib import AbstractContextManager, nullcontext
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.ops import cpu
from tacitflow.ops.constants import constant, made_once
from tacitflow.ops.cpu.sample import Sample, sample_planes
from tacitflow.ops.reference import is_traced, plain_form_wanted
from tacitflow.ops.sizes import known

Padding = Literal["border", "zeros"]
MOST_KEPT = 1 << 22  # pixels of a grid that is kept for later calls
FAR_OUTSIDE = 1e6  # px; stands in for NaN and infinite coordinates, which cannot be turned into indices


def full_precision(tensor: Tensor) -> Tensor:
    """At least fp32."""
    return tensor.to(full_type(tensor))


def full_type(tensor: Tensor) -> torch.dtype:
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def no_autocast(like: Tensor) -> AbstractContextManager[object]:
    """Inside this block, operations on that tensor's device keep the precision of their inputs."""
    if torch.compiler.is_exporting() or (
        like.is_cpu and not plain_form_wanted() and not torch.is_autocast_enabled("cpu")
    ):
        return nullcontext()  # which is much quicker to enter, and to export
    return torch.autocast("cpu" if like.is_meta else like.device.type, enabled=False)  # the meta device has none


def pixel_grid(like: Tensor) -> Tensor:
    """The (x, y) of every pixel of an N x C x H x W tensor, as 1 x 2 x H x W. It is shared, so never write to it."""
    height, width = like.shape[-2:]
    make = _kept_grid if is_traced() or height * width <= MOST_KEPT else _grid
    return make(height, width, full_type(like), like.device)


def _grid(height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    rows, columns = (torch.arange(length, device=device, dtype=dtype) for length in (height, width))
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"))[None]


_kept_grid = made_once(32)(_grid)


def _xy(x: float, y: float, like: Tensor) -> Tensor:
    return constant((x, y), like).view(1, 2, 1, 1)


def _finite(points: Tensor) -> Tensor:
    if torch.compiler.is_exporting():  # a runtime checks its indices itself
        return points
    return points.nan_to_num(FAR_OUTSIDE).clamp(-FAR_OUTSIDE, FAR_OUTSIDE)


def to_unit_square(points: Tensor, image: Tensor) -> Tensor:
    """N x 2 x h x w points (x, y) in that image, as `grid_sample` takes them without `align_corners`."""
    height, width = image.shape[-2:]
    grid = torch.addcmul(_xy(1 / width - 1, 1 / height - 1, points), points, _xy(2 / width, 2 / height, points))
    if plain_form_wanted():
        return _finite(grid).permute(0, 2, 3, 1)
    grid.detach().nan_to_num_(FAR_OUTSIDE).clamp_(-FAR_OUTSIDE, FAR_OUTSIDE)  # such points get no gradient anyway
    return grid.permute(0, 2, 3, 1)


def sample(image: Tensor, points: Tensor, padding: Padding = "border") -> Tensor:
    """Read an N x C x H x W image bilinearly at N x 2 x h x w points (x, y), giving N x C x h x w."""
    if image.shape[1] > 1 and cpu.takes(image, points):
        if image.stride(1) > 1 and not (image.requires_grad or points.requires_grad):
            return sample_planes(image, points, padding == "border")
        found = Sample.apply(image, points, padding == "border")
        return found.contiguous() if image.stride(1) > 1 else found
    grid = to_unit_square(points, image)
    return F.grid_sample(image.to(grid.dtype), grid, padding_mode=padding, align_corners=False)


def warp(image: Tensor, flow: Tensor, padding: Padding = "border") -> Tensor:
    """Read `image` at (x + u, y + v): frame 2 warped by the forward flow looks like frame 1."""
    return sample(image, pixel_grid(flow) + flow, padding)


def lands_inside(flow: Tensor) -> Tensor:
    """1 where the flow ends within the frame and 0 elsewhere, as N x 1 x H x W."""
    height, width = flow.shape[-2:]
    points = pixel_grid(flow) + flow.detach()
    inside = points == points.clamp(_xy(-0.5, -0.5, points), _xy(width - 0.5, height - 0.5, points))
    return (inside[:, :1] & inside[:, 1:]).to(flow.dtype)


def splat_ones(flow: Tensor) -> Tensor:
    """How much lands on each pixel (N x 1 x H x W) when every pixel moves by `flow` and spreads bilinearly."""
    places, shares = _landings(flow)
    return torch.zeros_like(shares[:, 0]).scatter_add_(1, places.flatten(1), shares.flatten(1)).view_as(flow[:, :1])


def reversed_flow(flow: Tensor, weights: Tensor) -> Tensor:
    """The flow back from each pixel of frame 2: the weighted mean over the pixels that land there, or else zero."""
    places, shares = _landings(flow)
    sent = (torch.cat([-flow * weights, weights], dim=1).flatten(2)[:, :, None] * shares[:, None]).flatten(2)
    landed = torch.zeros_like(sent[..., : shares.shape[2]])
    landed = landed.scatter_add(2, places.flatten(1)[:, None].expand_as(sent), sent)
    return (landed[:, :2] / (landed[:, 2:] + 1e-6)).view_as(flow)


def _landings(flow: Tensor) -> tuple[Tensor, Tensor]:
    """The flat places of the four pixels around each one's end, and their bilinear shares: N x 4 x HW each."""
    height, width = flow.shape[2:]
    points = _finite(pixel_grid(flow) + flow).flatten(2)[:, :, None]
    cells = points.floor() + constant(((0,), (1,)), points)  # N x 2 x 2 x HW: the two columns, and the two rows
    within = cells.clamp(_xy(0, 0, points), _xy(width - 1, height - 1, points))
    across, down = ((1 - (points - cells).abs()) * (within == cells)).unbind(1)
    columns, rows = within.long().unbind(1)
    places, shares = columns[:, :, None].add(rows[:, None], alpha=width), across[:, :, None] * down[:, None]
    return places.flatten(1, 2), shares.flatten(1, 2)


def resize_flow(flow: Tensor, size: tuple[int, int]) -> Tensor:
    """N x 2 x H x W flow on a grid of another (height, width): u scales with the width, v with the height."""
    height, width = flow.shape[-2:]
    if known(height, width, *size) and (height, width) == size:
        return flow
    resized = F.interpolate(flow, size, mode="bilinear", align_corners=False)
    return resized * _xy(size[1] / width, size[0] / height, flow)
