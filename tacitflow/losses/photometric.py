"""How much a frame differs from the other one warped onto it, over the visible pixels.

Each term takes two N x 3 x H x W images and N x 1 x H x W visibility, and gives N values.
"""

from torch import Tensor

from tacitflow.losses.objective import sample_mean
from tacitflow.ops.distances.census import census_distance
from tacitflow.ops.distances.ncc import ncc_distance
from tacitflow.ops.distances.ssim import ssim_distance


def l1_term(frame: Tensor, warped: Tensor, visible: Tensor) -> Tensor:
    return _per_visible((frame - warped).abs() * visible, visible)


def ssim_term(frame: Tensor, warped: Tensor, visible: Tensor) -> Tensor:
    return _per_visible(ssim_distance(warped * visible, frame * visible), visible)


def census_term(frame: Tensor, warped: Tensor, visible: Tensor) -> Tensor:
    return _per_visible(census_distance(warped * visible, frame * visible), visible)


def ncc_term(frame: Tensor, warped: Tensor, visible: Tensor, noise: float = 0, known: Tensor | None = None) -> Tensor:
    return _per_visible(ncc_distance(frame, warped, noise, known=known) * visible, visible)


def _per_visible(distance: Tensor, visible: Tensor) -> Tensor:
    return sample_mean(distance) / (sample_mean(visible) + 1e-6)
