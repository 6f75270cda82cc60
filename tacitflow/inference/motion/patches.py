"""The patches around points: cutting them out of one frame, and finding them in another."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tacitflow.inference.motion.sampling import is_inside
from tacitflow.inference.motion.validity import (
    SHIFT,
    compared,
    grey,
    is_clear_of_edges,
    known_share,
    smoothed,
    with_slopes,
)

SIDE, SPACING = 11, 2  # samples along a patch's side, and the px between them
PATCH = (SIDE * SIDE, 3)  # each sample has a value and its slopes along the patch's axes; NaN if it has no data
SEARCH = 5  # samples to each side
ROUNDS, DAMPING = 4, 0.02  # of Lucas and Kanade's step; the damping keeps a point from sliding along an edge
SMALL = 1.5  # px that those steps may add up to
ASIDE = 8.5  # px from a point to the centre of its patch's texture
NEARER = 0.002  # of correlation for each square px; of two things alike, the search takes the nearer
FOUND = 2.5  # px of misfit, below which a patch counts as found
LEAST_SHOWN = 0.15  # of a patch's weight


def _lattice(side: int) -> np.ndarray:
    steps = SPACING * (np.arange(side) - side // 2)
    return np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2).astype(np.float32)


OFFSETS = _lattice(SIDE)
WEIGHTS = np.exp(-np.square(OFFSETS).sum(axis=1) / (2 * 4.5**2))
WEIGHTS /= WEIGHTS.sum()


class Poses(NamedTuple):
    points: np.ndarray  # N x 2
    shapes: np.ndarray  # N x 2 x 2: from a patch's offsets to the frame's


def planes_of(frame: np.ndarray, used: np.ndarray | bool = True) -> np.ndarray:
    """H x W x 3, to cut patches from: the blur of the pixels that are used, and its slopes."""
    known = np.isfinite(image := grey(frame))
    planes = with_slopes(smoothed(image, known & used))
    planes[:, ~is_clear_of_edges(known_share(known))] = np.nan
    return cv2.merge(list(planes))


def cut_out(planes: np.ndarray, poses: Poses, offsets: np.ndarray = OFFSETS) -> np.ndarray:
    shapes = poses.shapes.astype(np.float32)
    places = poses.points.astype(np.float32)[:, None] + offsets @ shapes.transpose(0, 2, 1)
    patches = cv2.remap(planes, places, None, cv2.INTER_LINEAR, borderValue=(np.nan,) * 3)
    patches[..., 1:] = patches[..., 1:] @ shapes
    return patches


def new_patches(planes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """One whose texture lies all to one side is dropped, as its point has nothing of its own to follow."""
    patches = _upright(planes, points)
    energy = np.square(np.nan_to_num(patches[..., 1:])).sum(axis=-1) * WEIGHTS
    patches[np.linalg.norm(energy @ OFFSETS, axis=1) > ASIDE * energy.sum(axis=1)] = np.nan
    return patches


def has_texture(frame: np.ndarray, batches: Iterable[np.ndarray]) -> np.ndarray:
    """Of points, batch by batch. The two colours of a checkerboard see the same texture, but each its own noise."""
    white = np.indices(frame.shape[:2]).sum(axis=0) % 2 == 0
    one, two = planes_of(frame, white), planes_of(frame, ~white)
    return np.concatenate([_misfit(new_patches(one, points), _upright(two, points)) < FOUND for points in batches])


def _upright(planes: np.ndarray, points: np.ndarray) -> np.ndarray:
    return cut_out(planes, Poses(points, np.tile(np.eye(2), (len(points), 1, 1))))


def refined(planes: np.ndarray, poses: Poses, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points nearby at which the patches fit best, and their misfit there in px, which may be infinite."""
    points, shapes = poses
    seen = cut_out(planes, poses)
    weights, template = _weights(patches, seen), np.nan_to_num(patches)
    first, deviation = _standard(template[..., 0], weights)
    slopes = (template[..., 1:] - weights[:, None] @ template[..., 1:]) / deviation[..., None]
    weighted = (slopes * weights[..., None]).transpose(0, 2, 1)
    normal = weighted @ slopes
    normal += (DAMPING * np.trace(normal, axis1=1, axis2=2) + 1e-9)[:, None, None] * np.eye(2, dtype=np.float32)
    solver = shapes @ np.linalg.inv(normal) @ weighted
    for _ in range(ROUNDS):
        values = np.where(np.isnan(seen[..., 0]), template[..., 0], seen[..., 0])
        points = points + (solver @ (first - _standard(values, weights)[0])[..., None])[..., 0]
        seen = cut_out(planes, Poses(points, shapes))
    near = np.linalg.norm(points - poses.points, axis=1) <= SMALL
    return points, np.where(is_inside(points, planes) & near, _misfit(patches, seen), np.inf)


def searched(planes: np.ndarray, poses: Poses, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same, from the place in a square around each point at which its patch correlates best."""
    side, weights = SIDE + 2 * SEARCH, _weights(patches, patches)
    values, area = np.nan_to_num(patches[..., 0]), cut_out(planes, poses, _lattice(side))[..., 0]
    area = np.nan_to_num(area - (values * weights).sum(axis=1, keepdims=True)).reshape(-1, side, side)

    def summed(values: np.ndarray, factors: np.ndarray) -> np.ndarray:
        windows = sliding_window_view(values, (SIDE, SIDE), (1, 2))
        return np.einsum("nyxij,nij->nyx", windows, factors.reshape(-1, SIDE, SIDE)).reshape(len(values), -1)

    deviations = np.sqrt((summed(area * area, weights) - summed(area, weights) ** 2).clip(min=1e-6))
    scores = summed(area, weights * _standard(values, weights)[0]) / deviations
    steps = _lattice(2 * SEARCH + 1)
    best = steps[(scores - NEARER * np.square(steps).sum(axis=1)).argmax(axis=1)]
    return refined(planes, Poses(poses.points + (poses.shapes @ best[..., None])[..., 0], poses.shapes), patches)


def _misfit(one: np.ndarray, two: np.ndarray) -> np.ndarray:
    weights = _weights(one, two)
    first, second = (np.moveaxis(np.nan_to_num(each), -1, 0) for each in (one, two))
    misfit, shift = compared(lambda values: np.einsum("ns,ns->n", values, weights), first, second)
    return np.where(shift < SHIFT, misfit, np.inf)


def _weights(one: np.ndarray, two: np.ndarray) -> np.ndarray:
    """Of the samples that both patches have. They add up to 1, or to 0 if there are too few."""
    weights = WEIGHTS * np.isfinite(one[..., 0] + two[..., 0])
    shown = weights.sum(axis=1, keepdims=True)
    return weights * (shown >= LEAST_SHOWN) / shown.clip(min=LEAST_SHOWN)


def _standard(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With a mean of 0 and a deviation of 1; and the deviation that they had."""
    centred = values - (values * weights).sum(axis=1, keepdims=True)
    deviation = np.sqrt((centred * centred * weights).sum(axis=1, keepdims=True) + 1e-10)
    return centred / deviation, deviation
