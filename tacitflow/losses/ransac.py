"""RANSAC for many homographies at once, in fixed shapes. It avoids matrix products, which may lose precision."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.ops.constants import constant
from tacitflow.utils.randomness import keyed_rng

TRIALS = 128  # where half of the matches are inliers, all trials miss in 1 fit of 4,000
REFINEMENTS = 3
FLATTEST = 1e-5  # twice the area of a triangle of three matches, in units of their spread
DAMPING = 1e-4

# Each trial's four matches, as shares of a set's count. As in OpenCV they are fixed, so a fit depends on its set alone.
_PICKS = tuple(keyed_rng(0, "ransac").random(4 * TRIALS).tolist())


class Planes(NamedTuple):
    """B homographies between coordinates that are centred and scaled."""

    matrices: Tensor  # B x 3 x 3
    centres: Tensor  # B x 4 x 1: in frame 1, then in frame 2
    scales: Tensor  # B x 1 x 1

    def __call__(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Where B x 2 x P points go, and their depth, which is 1 at the centre and 0 on the horizon."""
        moved, depth = _projected(self.matrices, (points - self.centres[:, :2]) / self.scales)
        return torch.addcmul(self.centres[:, 2:], moved, self.scales), depth


def fit_homographies(matches: Tensor, counts: Tensor, threshold: float) -> tuple[Planes, Tensor]:
    """For B x 4 x M matches (x, y, x', y'), of which the first `counts` are real. Also gives the counts of inliers."""
    counts = counts[:, None, None]
    real = torch.arange(matches.shape[2], device=matches.device) < counts
    centres = (matches * real).sum(2, keepdim=True) / counts
    matches = (matches - centres) * real
    scales = (matches[:, :2].square().sum((1, 2), keepdim=True) / counts).sqrt()
    matches = matches / scales
    (sources, targets), limits = matches.split(2, dim=1), real * (threshold / scales).square()

    picks = (constant(_PICKS, matches) * counts).long().expand(-1, 4, -1)
    trials = _through_four(matches.gather(2, picks).unflatten(2, (TRIALS, 4)))
    errors = (_projected(trials, sources[:, None])[0] - targets[:, None]).square().sum(2)
    best = (errors < limits).sum(2).argmax(1)
    matrices = trials.gather(1, best.view(-1, 1, 1, 1).expand(-1, 1, 3, 3))[:, 0]
    matrices = matrices / matrices[:, 2:, 2:]

    for turn in range(REFINEMENTS + 1):
        moved, depth = _projected(matrices, sources)
        errors = targets - moved
        inliers = errors.square().sum(1, keepdim=True) < limits
        if turn < REFINEMENTS:
            matrices = matrices + _gauss_newton_step(sources, moved, depth, errors, inliers)
    return Planes(matrices, centres, scales), inliers.sum((1, 2))


def _projected(matrices: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """... x 3 x 3 on ... x 2 x P."""
    (of_x, of_y, offset), (x, y) = matrices.split(1, dim=-1), points.split(1, dim=-2)
    places, depth = torch.addcmul(offset, of_x, x).addcmul_(of_y, y).split((2, 1), dim=-2)
    return places / depth, depth


def _through_four(matches: Tensor) -> Tensor:
    """From B x 4 x T x 4, the B x T x 3 x 3 homographies; NaN if three points are in line or a triangle flips.

    With a_i the cross product of the other two of p_1, p_2 and p_3, and b_i that of their matches q, the homography is
    the sum over i of (b_i . q_4) / (a_i . p_4) q_i a_i^T.
    """
    points = F.pad(matches.unflatten(1, (2, 2)).permute(1, 0, 3, 4, 2), (0, 1), value=1)
    corners, fourth = points.split((3, 1), dim=3)
    sides = torch.linalg.cross(corners.roll(-1, 3), corners.roll(1, 3))
    areas = (sides * fourth).sum(4)
    all_areas = torch.cat([areas, areas.sum(3, keepdim=True)], dim=3)
    turning = all_areas[0] * all_areas[1]
    sound = (all_areas.abs().amin((0, 3)) > FLATTEST) & (turning.amin(2) * turning.amax(2) > 0)
    weights = torch.where(sound[..., None], areas[1] / areas[0], torch.nan)
    return ((weights[..., None] * corners[1])[..., None] * sides[0, ..., None, :]).sum(2)


def _gauss_newton_step(sources: Tensor, moved: Tensor, depth: Tensor, errors: Tensor, inliers: Tensor) -> Tensor:
    """The change of B x 3 x 3, less its last entry, that makes the inliers' squared errors least."""
    rows = F.pad(sources, (0, 0, 0, 1), value=1) / depth
    axes = constant(((1, 0), (0, 1)), moved)[..., None].expand(len(moved), 2, 2, moved.shape[2])
    ways = torch.cat([axes, -moved[:, None]], dim=1)  # in which each row of the matrix moves a point
    slopes = (ways[:, :, None] * rows[:, None, :, None]).flatten(1, 2)[:, :8]  # B x 8 x 2 x M
    both = torch.where(inliers[:, None], torch.cat([slopes, errors[:, None]], dim=1), 0).flatten(2)
    normal, right = (both[:, :8, None] * both[:, None]).sum(3).split((8, 1), dim=2)
    normal.diagonal(dim1=1, dim2=2).add_(DAMPING)
    change = torch.linalg.solve_ex(normal, right).result[..., 0]
    return F.pad(change, (0, 1)).view(-1, 3, 3)
