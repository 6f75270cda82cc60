"""Matching every cell of one frame with every cell of the other, as GMFlow does (Xu et al., CVPR 2022)."""

import torch
from torch import Tensor

from tacitflow.ops.constants import constant, made_once
from tacitflow.ops.image.warp import full_precision, no_autocast, pixel_grid

AROUND = (-1, 0, 1) * 3, (-1,) * 3 + (0,) * 3 + (1,) * 3  # x and y


def mutual_matches(ours: Tensor, theirs: Tensor, falloff: Tensor) -> Tensor:
    """N x h x w x hw: the log chance that two cells choose each other, by LoFTR's dual softmax (Sun et al., CVPR 2021).

    A score is the product of two cells' vectors, less `falloff` times the log of one plus their squared distance.
    """
    height, width = ours.shape[2:]
    with no_autocast(ours):
        scores = full_precision(ours).flatten(2).mT @ full_precision(theirs).flatten(2)
        scores = scores.addcmul_(falloff, _log_distances(height, width, scores.dtype, scores.device), value=-1)
        return (scores.log_softmax(2) + scores.log_softmax(1)).unflatten(1, (height, width))


@made_once(4)
def _log_distances(height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    x, y = pixel_grid(torch.empty(height, width, dtype=dtype, device=device)).flatten(2)[0]
    return ((x[:, None] - x).square() + (y[:, None] - y).square()).log1p()


@torch.no_grad()
def best_match(matches: Tensor) -> tuple[Tensor, Tensor]:
    """The flow to each cell's likeliest match, to a fraction of a cell; and the log chance of the 3 x 3 cells there."""
    height, width = matches.shape[1:3]
    best, place = matches.max(3, keepdim=True)
    right, down = constant(AROUND, place)
    x, y = place % width + right, place // width + down
    columns, rows = x.clamp(0, width - 1), y.clamp(0, height - 1)
    near = (matches.gather(3, rows * width + columns) - best).exp() * ((x == columns) & (y == rows))
    total = near.sum(3)[:, None]
    ends = torch.stack([(near * x).sum(3), (near * y).sum(3)], dim=1) / total
    return ends - pixel_grid(ends), best[:, None, ..., 0] + total.log()
