"""The Python side of search.c. Nothing here has a gradient."""

import torch
from torch import Tensor

from tacitflow.ops.cpu.build import ask, channels_last, new_floats, new_image, run
from tacitflow.ops.cpu.image import described

CHANNELS, NEAR_RADIUS = 16, 3
WINDOW = (2 * NEAR_RADIUS + 1) ** 2  # costs of the near search


def near_search(ours: Tensor, theirs: Tensor, table: Tensor, sharpness: float) -> tuple[Tensor, Tensor, Tensor]:
    batch, _, *size = ours.shape
    costs, found = new_image(ours, WINDOW), new_floats(batch, 7, *size)
    scratch = new_floats(ask("search_size", torch.get_num_threads(), batch, *size))
    given = channels_last(ours), channels_last(theirs), described(costs, found), table
    run("search", *given, scratch, batch, *size, float(sharpness))
    return costs, found[:, :2], found[:, 2:]
