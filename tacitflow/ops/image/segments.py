"""Operations on segment ids: N x 1 x H x W whole numbers from 0 on. Ids are picked, and never interpolated."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.ops.reference import reference_selected, sample_by_sample


def segment_max(features: Tensor, ids: Tensor) -> Tensor:
    """Each pixel's N x C x H x W features replaced by their maximum over its segment.

    As in UnSAMFlow, that is at least 0 unless the image is a single segment.
    """
    return (plain_segment_max if reference_selected() else _scattered_max)(features, ids)


def plain_segment_max(features: Tensor, ids: Tensor) -> Tensor:
    members = F.one_hot(ids).to(features.dtype)  # N x 1 x H x W x segments
    return ((members * features[..., None]).amax(dim=(2, 3), keepdim=True) * members).sum(-1)


def _scattered_max(features: Tensor, ids: Tensor) -> Tensor:
    batch, channels, height, width = features.shape
    pixels, (numbers, count) = features.permute(0, 2, 3, 1).flatten(0, 2), _numbered(ids.flatten(1))
    rows = (numbers + count * torch.arange(batch, device=ids.device)[:, None]).flatten()
    single = ids.amax(dim=(1, 2, 3)) == ids.amin(dim=(1, 2, 3))
    floor = torch.where(single, -torch.inf, 0).to(features.dtype).repeat_interleave(count)[:, None]
    maxima = floor.expand(-1, channels).scatter_reduce(0, rows[:, None].expand_as(pixels), pixels, "amax")
    return maxima.index_select(0, rows).view(batch, height, width, channels).permute(0, 3, 1, 2)


def _numbered(ids: Tensor) -> tuple[Tensor, int]:
    """A number for the segment of each of N x P pixels, and a bound on those numbers."""
    if not torch.compiler.is_compiling() and sample_by_sample(ids):
        return ids, int(ids.max()) + 1
    # Its first place among the sorted ids is under P whatever the ids are, so the host need not see them.
    ids = ids.contiguous()
    return torch.searchsorted(ids.sort().values, ids), ids.shape[1]


def ids_at(ids: Tensor, points: Tensor) -> Tensor:
    """The ids nearest to N x 2 x h x w points (x, y)."""
    height, width = ids.shape[-2:]
    x, y = points.round().long().split(1, dim=1)
    places = y.clamp(0, height - 1) * width + x.clamp(0, width - 1)
    return ids.flatten(2).gather(2, places.flatten(2)).view_as(places)


def resize_ids(ids: Tensor, size: tuple[int, int]) -> Tensor:
    rows, columns = (
        (2 * torch.arange(new, device=ids.device) + 1) * old // (2 * new)
        for old, new in zip(ids.shape[-2:], size, strict=True)
    )
    return ids[..., rows[:, None], columns]


def boundaries(ids: Tensor) -> Tensor:
    """N x 2 x H x W: whether the segment changes to the right, and below."""
    return torch.cat([F.pad(ids.diff(dim=3) != 0, (0, 1)), F.pad(ids.diff(dim=2) != 0, (0, 0, 0, 1))], dim=1)


def adjacency(ids: Tensor, radius: int) -> Tensor:
    """N x (2 radius + 1)^2 x H x W: whether each pixel around is of the same segment; not so outside the frame."""
    side = 2 * radius + 1
    around = F.pad(ids, [radius] * 4, value=-1)[:, 0].unfold(1, side, 1).unfold(2, side, 1)
    return (around == ids[:, 0, :, :, None, None]).flatten(3).permute(0, 3, 1, 2)
