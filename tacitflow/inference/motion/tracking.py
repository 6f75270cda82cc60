"""Following points. The flow moves each one, and the patch that it started on keeps it from drifting."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from tacitflow.footage.clip import Clip
from tacitflow.footage.no_data import has_data
from tacitflow.inference.motion.pairs import Asked, Between
from tacitflow.inference.motion.sampling import completed, is_inside, sample
from tacitflow.utils.errors import InputError

MOST_POINTS = 100_000
BLUR = 1.0  # px, of the frames that patches are taken from
_STEPS = np.arange(-10.0, 11, 2)
OFFSETS = np.stack(np.meshgrid(_STEPS, _STEPS), axis=-1).reshape(-1, 2)  # of a patch's samples
WEIGHTS = np.exp(-np.square(OFFSETS).sum(axis=1) / (2 * 6.0**2))
WEIGHTS /= WEIGHTS.sum()
REACH = 6.0  # px to each side, over which the flow's gradient turns and stretches a patch
ROUNDS, DAMPING = 3, 0.05  # of Lucas and Kanade's step; the damping keeps a point from sliding along an edge
MATCH, SMALL = 0.8, 1.5  # a correction is taken if the patches then correlate so well, and it is so many px at most
LEAST_SHOWN = 0.25  # of a patch's weight
FOUND = 0.95  # the correlation at which a point that was hidden counts as visible again


class Tracks(NamedTuple):
    frame: int
    points: np.ndarray  # N x 2: x and y; NaN before a point's first frame
    visible: np.ndarray  # N bool


def check_points(clip: Clip, points: np.ndarray, starts: np.ndarray) -> None:
    if clip.double_frames:
        raise InputError("Double frames stand alone, so no point can be followed through them.")
    if not 0 < len(points) <= MOST_POINTS:
        raise InputError(f"There must be from 1 to {MOST_POINTS:,} points to follow, not {len(points):,}.")
    if len(late := starts[(starts < 0) | (starts >= len(clip)) | (starts % 1 != 0)]):
        raise InputError(f"A point starts at frame {late[0]:g}, but {clip.url} has the frames 0 to {len(clip) - 1}.")
    (frame,) = clip.read([int(starts.min())])
    if len(outside := points[~is_inside(points, frame)]):
        raise InputError(
            f"The point x = {outside[0, 0]:g}, y = {outside[0, 1]:g} lies outside the frames, which are "
            f"{frame.shape[1]} px wide and {frame.shape[0]} high; x counts pixels from the left, and y from the top."
        )


def tracked(
    between: Between, clip: Clip, points: np.ndarray, starts: np.ndarray
) -> Iterator[tuple[np.ndarray, Tracks]]:
    """Each frame from the first at which a point starts, with the points in it."""
    places, count = range(int(starts.min()), len(clip)), len(points)
    now, visible, last = np.full((count, 2), np.nan), np.zeros(count, bool), None
    shapes, patches = np.tile(np.eye(2), (count, 1, 1)), np.zeros((count, len(OFFSETS), 3), np.float32)
    for place, frame in zip(places, clip.scaled(places), strict=True):
        grey, old, new = cv2.GaussianBlur(frame.mean(axis=-1), (0, 0), BLUR)[..., None], starts < place, starts == place
        if last is not None:
            clip.check_sizes(place - 1, last, place, frame)
            motion = between(last, frame, Asked(occlusion=True))
            assert motion.occlusion is not None
            shows = sample(motion.occlusion[..., None], now[old])[:, 0] < 0.5
            moved, shapes[old] = _moved(completed(motion.flow), now[old], shapes[old])
            now[old], match = _corrected(grey, moved, shapes[old], patches[old])
            visible[old] = is_inside(now[old], frame) & ((visible[old] & shows) | (match > FOUND))
        if new.any():
            now[new], visible[new] = points[new], has_data(sample(frame, points[new]))
            slopes = np.gradient(grey[..., 0])[::-1]
            patches[new] = _patches(np.dstack([grey, *slopes]), points[new, None] + OFFSETS)
        last = frame
        yield frame, Tracks(place, now.copy(), visible.copy())


def _moved(flow: np.ndarray, points: np.ndarray, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points, and the linear maps of their patches."""
    slopes = [(sample(flow, points + step) - sample(flow, points - step)) / (2 * REACH) for step in REACH * np.eye(2)]
    return points + sample(flow, points), (np.eye(2) + np.stack(slopes, axis=-1)) @ shapes


def _corrected(
    grey: np.ndarray, points: np.ndarray, shapes: np.ndarray, patches: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The points, and how well their patches match there. Only the samples that both frames show count."""
    offsets, better = OFFSETS @ shapes.transpose(0, 2, 1), points
    weights = WEIGHTS * has_data(patches) * has_data(_patches(grey, points[:, None] + offsets))
    shown = weights.sum(axis=1, keepdims=True)
    weights, patches = weights / shown.clip(min=1e-9), np.nan_to_num(patches)
    first, deviation = _standard(patches[..., 0], weights)
    slopes = (patches[..., 1:] - weights[:, None] @ patches[..., 1:]) / deviation[..., None]
    weighted = (slopes * weights[..., None]).transpose(0, 2, 1)
    normal = weighted @ slopes
    normal += (DAMPING * np.trace(normal, axis1=1, axis2=2) + 1e-9)[:, None, None] * np.eye(2)
    for _ in range(ROUNDS):
        seen = _standard(np.nan_to_num(sample(grey, better[:, None] + offsets)[..., 0]), weights)[0]
        better = better + (shapes @ np.linalg.solve(normal, weighted @ (first - seen)[..., None]))[..., 0]
    taken = (shown[:, 0] >= LEAST_SHOWN) & (np.linalg.norm(better - points, axis=1) <= SMALL)
    match = np.where(taken, (first * seen * weights).sum(axis=1), 0)
    return np.where((match > MATCH)[:, None], better, points), match


def _patches(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.where(is_inside(points, image)[..., None], sample(image, points), np.nan)


def _standard(patches: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With a mean of 0 and a deviation of 1; and the deviation that they had."""
    centred = patches - (patches * weights).sum(axis=1, keepdims=True)
    deviation = np.sqrt((centred * centred * weights).sum(axis=1, keepdims=True) + 1e-10)
    return centred / deviation, deviation
