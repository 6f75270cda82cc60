"""UnSAMFlow's homography smoothness: a segment's hidden pixels should move as the plane through its visible ones."""

import cv2
import numpy as np
import torch
from torch import Tensor

from tacitflow.formats.frames import to_array, to_tensor

SEGMENTS = 6  # a sample's, with the most occluded pixels
FEWEST_VISIBLE, LEAST_VISIBLE, LEAST_INLIERS = 4, 0.2, 0.5
MOST_MATCHES = 2000  # evenly spaced, for the fit


def homography_term(flow: Tensor, visible: Tensor, ids: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    """The L1 distance from the fitted segments' homographies, over the frame's area, and their count; N values each."""
    fits = [
        _fitted_flow(to_array(own), to_array(seen)[..., 0] > 0.5, segments[0].cpu().numpy(), threshold)
        for own, seen, segments in zip(flow, visible, ids, strict=True)
    ]
    target = torch.stack([to_tensor(fitted) for fitted, _ in fits]).to(flow)
    distance = (flow - target.nan_to_num()).abs() * target.isfinite()
    return distance.sum(1).mean(dim=(1, 2)), flow.new_tensor([count for _, count in fits])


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
