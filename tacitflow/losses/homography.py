"""UnSAMFlow's homography smoothness: a segment's hidden pixels should move as the plane through its visible ones."""

import cv2
import numpy as np
import torch
from torch import Tensor

from tacitflow.formats.frames import to_array, to_tensor
from tacitflow.losses.ransac import fit_homographies
from tacitflow.ops.image.warp import pixel_grid
from tacitflow.ops.reference import sample_by_sample

SEGMENTS = 6  # a sample's, with the most occluded pixels
FEWEST_VISIBLE, LEAST_VISIBLE, LEAST_INLIERS = 4, 0.2, 0.5
MOST_MATCHES = 2000  # evenly spaced, for the fit


def homography_term(flow: Tensor, visible: Tensor, ids: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    """The L1 distance from the fitted segments' homographies, over the frame's area, and their count; N values each."""
    fit = _fit_by_opencv if sample_by_sample(flow) else _fit_batch
    target, count = fit(flow.detach(), visible > 0.5, ids, threshold)
    distance = (flow - target.nan_to_num()).abs() * target.isfinite()
    return distance.sum(1).mean(dim=(1, 2)), count


def _fit_batch(flow: Tensor, visible: Tensor, ids: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    """The same rules and matches as below, for all samples and segments at once."""
    (count, _, height, width), ids = flow.shape, ids.flatten(1)
    # Sorted so, a segment's pixels lie together: first its visible ones, row by row, and then its hidden ones.
    keys, order = (2 * ids + ~visible.flatten(1)).sort(stable=True)
    sorted_ids, places = keys >> 1, torch.arange(height * width, device=flow.device)
    starts, hidden, ends = (torch.searchsorted(keys, 2 * sorted_ids + part) for part in range(3))
    opens = (starts == places) & (sorted_ids > 0)
    # Of two segments with as many occluded pixels, the lower id comes first.
    ranks = torch.where(opens, (ends - hidden + 1) * len(places) - places, -1)
    ranks, starts = ranks.topk(min(SEGMENTS, len(places)))
    seen, sizes = (each.gather(1, starts) - starts for each in (hidden, ends))
    good = (ranks > 0) & (seen >= FEWEST_VISIBLE) & (seen / sizes >= LEAST_VISIBLE)

    turns, used = places[:MOST_MATCHES], seen.clamp(1, MOST_MATCHES)[..., None]
    spaced = turns.minimum(used - 1) * (seen[..., None] - 1).clamp(min=0) // (used - 1).clamp(min=1)
    chosen = order.gather(1, (starts[..., None] + spaced).flatten(1))
    grid = pixel_grid(flow).flatten(2)
    matches = torch.cat([grid.expand(count, -1, -1), grid + flow.flatten(2)], dim=1)
    matches = matches.gather(2, chosen[:, None].expand(-1, 4, -1)).unflatten(2, (-1, len(turns))).transpose(1, 2)
    planes, inliers = fit_homographies(matches.flatten(0, 1), used.flatten(), threshold)

    moved, depth = (each.unflatten(0, (count, -1)) for each in planes(grid))
    member = (ids[:, None] == sorted_ids.gather(1, starts)[..., None])[:, :, None]
    good &= inliers.view_as(seen) >= LEAST_INLIERS * used[..., 0]
    good &= ~(member & ~(depth > 0)).flatten(2).any(2) & flow.isfinite().flatten(1).all(1, keepdim=True)
    member = member & good[..., None, None]
    target = torch.where(member.any(1), torch.where(member, moved, 0).sum(1) - grid, torch.nan)
    return target.view_as(flow), good.sum(1).to(flow.dtype)


def _fit_by_opencv(flow: Tensor, visible: Tensor, ids: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    fits = [
        _fitted_flow(to_array(own), seen[0].cpu().numpy(), segments[0].cpu().numpy(), threshold)
        for own, seen, segments in zip(flow, visible, ids, strict=True)
    ]
    return torch.stack([to_tensor(fitted) for fitted, _ in fits]).to(flow), flow.new_tensor([n for _, n in fits])


def _fitted_flow(flow: np.ndarray, visible: np.ndarray, ids: np.ndarray, threshold: float) -> tuple[np.ndarray, int]:
    """NaN where no homography was found."""
    target, count = np.full_like(flow, np.nan), 0
    present = np.flatnonzero(np.bincount(ids.ravel())[1:]) + 1
    occluded = np.bincount(ids[~visible], minlength=ids.max() + 1)[present]
    for segment in present[np.argsort(-occluded, kind="stable")[:SEGMENTS]] if np.isfinite(flow).all() else ():
        member = ids == segment
        points, seen = np.argwhere(member)[:, ::-1].astype(np.float32), visible[member]
        if seen.sum() < FEWEST_VISIBLE or seen.mean() < LEAST_VISIBLE:
            continue
        used = np.flatnonzero(seen)[np.linspace(0, seen.sum() - 1, min(seen.sum(), MOST_MATCHES)).astype(int)]
        # OpenCV starts each RANSAC from one fixed seed, so the fit depends on the matches alone.
        homography, inliers = cv2.findHomography(points[used], (points + flow[member])[used], cv2.RANSAC, threshold)
        if homography is None or inliers.mean() < LEAST_INLIERS:
            continue
        depth = points @ homography[2, :2] + homography[2, 2]
        if depth.min() * depth.max() > 0:  # otherwise the plane's horizon runs through the segment
            target[member], count = cv2.perspectiveTransform(points[None], homography)[0] - points, count + 1
    return target, count
