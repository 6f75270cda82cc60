"""Work on large images in overlapping strips of rows, so that only its inputs and results take memory."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from tacitflow.ops.reference import is_traced
from tacitflow.utils.allocator import return_kept_memory

LARGE = 80_000_000  # numbers that the work on one sample may hold without strips
STRIP = 24_000_000  # numbers that the work on a strip should hold
FEWEST_MARGINS = 4  # in a strip's own rows, which bounds the work that is done twice


def in_strips(
    work: Callable[..., Sequence[Tensor]], images: Sequence[Tensor], margin: int, numbers: int
) -> Sequence[Tensor]:
    """What `work(*images)` gives. It must not look further than `margin` rows, nor depend on a row's place.

    The N x C x H x W images may be from several levels of a pyramid, and each result must be as high as one of them.
    Rows are those of the coarsest. `work` holds about so many `numbers` at once, for each of its pixels.
    """
    if is_traced() or torch.is_grad_enabled():
        return work(*images)
    height, width = min(image.shape[2:] for image in images)
    if height * width * numbers <= LARGE:
        return work(*images)
    rows = max(STRIP // (len(images[0]) * width * numbers), FEWEST_MARGINS * margin, 2)
    ends = torch.linspace(0, height, max(round(height / rows), 1) + 1).round().long().tolist()
    heights = {_scale(image, height): image.shape[2] for image in images}
    results: list[Tensor] = []
    return_kept_memory()
    for top, bottom in pairwise(ends):
        start, stop = max(top - margin, 0), min(bottom + margin, height)
        parts = work(*(_rows(image, start, stop, _scale(image, height)) for image in images))
        results = results or [_empty_like(part, heights[_scale(part, stop - start)]) for part in parts]
        for result, part in zip(results, parts, strict=True):
            scale = _scale(result, height)
            _rows(result, top, bottom, scale).copy_(_rows(part, top - start, bottom - start, scale))
        del parts, part
    return_kept_memory()
    return results


def _scale(image: Tensor, rows: int) -> int:
    return 2 ** math.ceil(math.log2(image.shape[2] / rows))


def _rows(image: Tensor, start: int, stop: int, scale: int) -> Tensor:
    return image[:, :, scale * start : scale * stop]


def _empty_like(part: Tensor, height: int) -> Tensor:
    order = torch.channels_last if part.stride(1) == 1 else torch.contiguous_format
    return torch.empty(
        *part.shape[:2], height, part.shape[3], dtype=part.dtype, device=part.device, memory_format=order
    )
