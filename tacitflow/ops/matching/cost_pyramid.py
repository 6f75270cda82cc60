"""RAFT's correlation (Teed and Deng, ECCV 2020): the costs around any point of frame 2, at several scales.

Both forms are made from two N x C x H x W feature maps. Called with N x 2 x H x W points (x, y), they give
N x (levels (2 radius + 1)^2) x H x W costs, with the level as the slowest index, then dy. Outside, costs are zero.
Without `round_up`, halving a level drops an odd last row or column, unless it is the only one.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from tacitflow.ops.image.warp import FAR_OUTSIDE, full_precision, no_autocast, sample
from tacitflow.ops.sizes import greater, known

CHUNK = 1 << 22  # numbers that the low-memory form gathers at a time, except on a CUDA device
CHUNKS_IN_MEMORY = 64  # of a CUDA device


def chunk_size(device: torch.device) -> int:
    if device.type != "cuda":
        return CHUNK
    return torch.cuda.get_device_properties(device).total_memory // (4 * CHUNKS_IN_MEMORY)


def _pyramid(features: Tensor, levels: int, round_up: bool) -> list[Tensor]:
    """Pooling frame 2's features is the same as pooling the costs, since these are linear in them."""
    pyramid = [full_precision(features)]
    for _ in range(levels - 1):
        level, (height, width) = pyramid[-1], pyramid[-1].shape[2:]
        if not (round_up or known(height, width)):  # a graph's window is fixed, so a lone row or column is repeated
            level = F.pad(level, (0, greater(width, 2) - width, 0, greater(height, 2) - height), mode="replicate")
        window = 2 if round_up or not known(height, width) else [min(height, 2), min(width, 2)]
        pyramid.append(F.avg_pool2d(level, window, ceil_mode=round_up))
    return pyramid


def _queries(features: Tensor) -> Tensor:
    """N x HW x C."""
    return full_precision(features).permute(0, 2, 3, 1).flatten(1, 2) / features.shape[1] ** 0.5


class AllPairs:
    """Holds the cost of every pair of cells, so its memory grows with the square of the frame."""

    def __init__(self, first: Tensor, second: Tensor, levels: int, radius: int, round_up: bool = True) -> None:
        self.radius, queries = radius, _queries(first)
        with no_autocast(first):
            self.volumes = [
                (queries @ each.flatten(2)).view(-1, 1, *each.shape[2:]) for each in _pyramid(second, levels, round_up)
            ]

    def __call__(self, points: Tensor) -> Tensor:
        batch, _, height, width = points.shape
        span = torch.arange(-self.radius, self.radius + 1, device=points.device, dtype=points.dtype)
        window = torch.stack(torch.meshgrid(span, span, indexing="xy"))
        centres = points.permute(0, 2, 3, 1).reshape(-1, 2, 1, 1)
        costs = [sample(volume, centres / 2**level + window, "zeros") for level, volume in enumerate(self.volumes)]
        return torch.cat(costs, dim=1).view(batch, height, width, -1).permute(0, 3, 1, 2)


class OnDemand:
    """Works out only the costs that are asked for, each time. Its memory grows with the frame."""

    def __init__(self, first: Tensor, second: Tensor, levels: int, radius: int, round_up: bool = True) -> None:
        self.radius, self.queries = radius, _queries(first).flatten(0, 1)
        pyramid = _pyramid(second, levels, round_up)
        self.tables = [F.pad(each.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)) for each in pyramid]

    def __call__(self, points: Tensor) -> Tensor:
        batch, _, height, width = points.shape
        centres = points.permute(0, 2, 3, 1).reshape(-1, 2).nan_to_num(FAR_OUTSIDE).clamp(-FAR_OUTSIDE, FAR_OUTSIDE)
        samples = torch.arange(batch, device=points.device).repeat_interleave(height * width)
        size = max(chunk_size(points.device) // ((2 * self.radius + 2) ** 2 * self.queries.shape[1]), 1)
        look: Any = partial(checkpoint, self._look, use_reentrant=False) if self.queries.requires_grad else self._look
        chunks = zip(*(each.split(size) for each in (self.queries, centres, samples)), strict=True)
        with no_autocast(points):
            costs = torch.cat([look(*chunk) for chunk in chunks])
        return costs.view(batch, height, width, -1).permute(0, 3, 1, 2)

    def _look(self, queries: Tensor, centres: Tensor, samples: Tensor) -> Tensor:
        """The costs at the whole cells around each point, mixed bilinearly."""
        span, costs = torch.arange(-self.radius, self.radius + 2, device=centres.device), []
        for level, table in enumerate(self.tables):
            _, rows, columns, channels = table.shape
            corner = (centres / 2**level).floor()
            right, down = (centres / 2**level - corner).T[..., None, None]
            x, y = corner.long().T[..., None] + span + 1
            y = y.clamp(0, rows - 1) + rows * samples[:, None]
            cells = y[:, :, None] * columns + x.clamp(0, columns - 1)[:, None]
            found = table.flatten(0, 2).index_select(0, cells.flatten()).view(len(queries), -1, channels)
            whole = (found @ queries[:, :, None]).view(cells.shape)
            along = whole[:, :, :-1].lerp(whole[:, :, 1:], right)
            costs.append(along[:, :-1].lerp(along[:, 1:], down).flatten(1))
        return torch.cat(costs, dim=1)
