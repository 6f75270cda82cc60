"""The flow of pixels that leave the frame. No match can tell it, but a surface that is flat nearby stays flat."""

from itertools import product

import cv2
import numpy as np

from tacitflow.footage.no_data import has_data
from tacitflow.inference.motion.sampling import grid_of

TILE, REACH = 160, 48  # px: the pixels that leave share a homography with the others within this distance
LEAST_LEAVING, LEAST_MATCHES, MATCH_SPACING = 500, 50, 4
TOLERANCE, LEAST_INLIERS = 1.0, 0.75  # px, and the share of the matches that must lie within it
NEAR, NEAR_SHARE = 3.0, 0.5  # px, and of the speed: how far a homography may lead away from the network's flow


def extrapolated(flow: np.ndarray) -> np.ndarray:
    """H x W x 2 flow, in which the pixels that leave follow the plane beside them, where there is one."""
    height, width = flow.shape[:2]
    grid = grid_of(flow)
    ends, result = grid + flow, flow.copy()
    leaves, usable = ((ends < 0) | (ends > (width - 1, height - 1))).any(axis=-1), np.zeros((height, width), bool)
    usable[::MATCH_SPACING, ::MATCH_SPACING] = True
    usable &= ~leaves & has_data(flow)
    for top, left in product(range(0, height, TILE), range(0, width, TILE)):
        tile, own = np.s_[top : top + TILE, left : left + TILE], np.zeros_like(leaves)
        own[tile] = leaves[tile]
        if own.sum() < LEAST_LEAVING:
            continue
        beside = usable & (cv2.distanceTransform((~own).astype(np.uint8), cv2.DIST_L2, 3) < REACH)
        if beside.sum() < LEAST_MATCHES:
            continue
        homography, inliers = cv2.findHomography(grid[beside], ends[beside], cv2.RANSAC, TOLERANCE)
        if homography is not None and inliers.mean() >= LEAST_INLIERS:
            planar = cv2.perspectiveTransform(grid[own][None], homography)[0] - grid[own]
            near = np.hypot(*(planar - flow[own]).T) <= NEAR + NEAR_SHARE * np.hypot(*flow[own].T)
            result[own] = np.where(near[:, None], planar, flow[own])
    return result
