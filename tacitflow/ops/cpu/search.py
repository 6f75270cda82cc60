"""The Python side of search.c. Nothing here has a gradient."""

import torch
from torch import Tensor

from tacitflow.ops.cpu.build import ask, channels_last, new_floats, new_image, run
from tacitflow.ops.cpu.image import described

CHANNELS, NEAR_RADIUS, WIDE_RADIUS = 16, 3, 7
WINDOW = (2 * NEAR_RADIUS + 1) ** 2  # costs of the near search


def near_search(ours: Tensor, theirs: Tensor, table: Tensor, sharpness: float) -> tuple[Tensor, Tensor, Tensor]:
    costs, found = new_image(ours, WINDOW), new_floats(len(ours), 7, *ours.shape[2:])
    _search(ours, theirs, (costs, found), NEAR_RADIUS, table, sharpness)
    return costs, found[:, :2], found[:, 2:]


def wide_search(ours: Tensor, theirs: Tensor, near_best: Tensor) -> tuple[Tensor, Tensor]:
    found = new_floats(len(ours), 4, *ours.shape[2:])
    _search(ours, theirs, (near_best, found), WIDE_RADIUS)
    return found[:, :2], found[:, 2:]


def _search(
    ours: Tensor,
    theirs: Tensor,
    images: tuple[Tensor, Tensor],
    radius: int,
    table: Tensor | None = None,
    sharpness: float = 0,
) -> None:
    batch, _, *size = ours.shape
    scratch = new_floats(ask("search_size", torch.get_num_threads(), batch, *size, radius))
    given = channels_last(ours), channels_last(theirs), described(*images), table
    run("search", *given, scratch, batch, *size, radius, float(sharpness))
