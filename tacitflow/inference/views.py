"""A network's flow on changed views of a pair, mapped back, and the choice among them by the frames' evidence.

Frames are 1 x 3 x H x W. `docs/methods.md` gives the reason for each view and each term.
"""

from collections.abc import Callable

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.ops.distances.ncc import ncc_distance
from tacitflow.ops.image.filters import local_mean
from tacitflow.ops.image.warp import lands_inside, pixel_grid, to_unit_square

PairFlow = Callable[[Tensor, Tensor], Tensor]

ACROSS, DOWN = 3, 2  # the axes to flip along
ZOOM = 2**0.5
MATCH_SPACING, MATCH_TOLERANCE = 8, 8.0  # px, for the homography

# The weights of a candidate's cost, whose softmin mixes the candidates.
MISMATCH, DISSENT = 75.0, 5.0
AGREED = 0.02  # px between candidates that count as none
REGION = 15  # px; the mismatch is averaged twice over a square of this side


def flow_over_views(run: PairFlow, first: Tensor, second: Tensor, *others: Tensor) -> Tensor:
    """The flow that fits the frames best, region by region, among those of several views and any `others`."""
    plain, mirrored = run(first, second), enlarged(flipped(run, ACROSS), ZOOM)
    views = [enlarged(run, ZOOM), *(enlarged(flipped(run, axis), ZOOM**2) for axis in (ACROSS, DOWN))]
    views.append(mirrored if (homography := dominant_homography(plain)) is None else aligned(mirrored, homography))
    return choose_by_evidence(torch.cat([plain, *(view(first, second) for view in views), *others]), first, second)


def choose_by_evidence(flows: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """One flow from K x 2 x H x W candidates. Where the frames say little, it is the one nearest to the others.

    A candidate is passed over where it is not finite.
    """
    finite = flows.isfinite().all(1, keepdim=True)
    flows = flows.where(finite, 0)
    inside = lands_inside(flows) * finite
    seen = _cubic(second.expand(len(flows), -1, -1, -1), pixel_grid(flows) + flows)
    mismatch = ncc_distance(first.expand_as(seen), seen, noise=1)
    # A candidate that leaves the frame cannot be tested, so it counts as matching as well as the others do.
    mismatch = inside * (mismatch - (mismatch * inside).sum(0) / inside.sum(0).clamp(min=1))
    distances = torch.stack([(finite * _length(flows - flow)).mean(0) for flow in flows])
    costs = MISMATCH * _around(mismatch) + DISSENT * (distances + AGREED).log()
    return (torch.where(finite, -costs, -torch.inf).softmax(0) * flows).sum(0, keepdim=True)


def flipped(run: PairFlow, axis: int) -> PairFlow:
    def view(first: Tensor, second: Tensor) -> Tensor:
        flow = run(first.flip(axis), second.flip(axis)).flip(axis)
        return flow * flow.new_tensor([-1, 1] if axis == ACROSS else [1, -1]).view(1, 2, 1, 1)

    return view


def enlarged(run: PairFlow, zoom: float) -> PairFlow:
    def view(first: Tensor, second: Tensor) -> Tensor:
        height, width = first.shape[2:]
        size = (round(zoom * height), round(zoom * width))
        flow = run(*(F.interpolate(frame, size, mode="bicubic") for frame in (first, second)))
        scale = flow.new_tensor([width / size[1], height / size[0]]).view(1, 2, 1, 1)
        return scale * F.interpolate(flow, (height, width), mode="bilinear", antialias=True)

    return view


def aligned(run: PairFlow, homography: Tensor) -> PairFlow:
    """Frame 2 is first brought onto frame 1 by a 3 x 3 map from frame 1's points to its own."""

    def mapped(points: Tensor) -> Tensor:
        lifted = torch.einsum("ij,njhw->nihw", homography[:, :2], points) + homography[:, 2].view(1, 3, 1, 1)
        return lifted[:, :2] / lifted[:, 2:]

    def view(first: Tensor, second: Tensor) -> Tensor:
        grid = pixel_grid(first)
        return mapped(grid + run(first, _cubic(second, mapped(grid)))) - grid

    return view


def dominant_homography(flow: Tensor) -> Tensor | None:
    """The one that most of a flow follows, if there is one."""
    grid, every = pixel_grid(flow), slice(MATCH_SPACING // 2, None, MATCH_SPACING)
    starts, ends = (each[0, :, every, every].flatten(1).T.cpu().numpy() for each in (grid, grid + flow))
    if len(starts) < 4 or not np.isfinite(ends).all():
        return None
    matrix = cv2.findHomography(starts, ends, cv2.RANSAC, MATCH_TOLERANCE)[0]
    return None if matrix is None else flow.new_tensor(matrix)


def _cubic(image: Tensor, points: Tensor) -> Tensor:
    """Bilinear sampling blurs most at half a pixel, which would favour some candidates over others."""
    return F.grid_sample(image, to_unit_square(points, image), "bicubic", "border", align_corners=False)


def _length(vectors: Tensor) -> Tensor:
    return torch.hypot(vectors[:, :1], vectors[:, 1:])


def _around(values: Tensor) -> Tensor:
    return local_mean(local_mean(values, REGION), REGION)
