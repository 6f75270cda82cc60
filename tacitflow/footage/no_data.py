"""Pixels with no data, which are NaN in a frame, and what stands in for them where an image must be whole."""

from functools import partial, reduce

import cv2
import numpy as np

from tacitflow.formats.frames import Size

SMALL_HOLE = 5  # px across
WINDOW_REACH = 4  # px


def has_data(image: np.ndarray) -> np.ndarray:
    """H x W bool, for H x W x C."""
    return reduce(np.logical_and, np.moveaxis(np.isfinite(image), -1, 0))  # `all` is slow along so short an axis


def is_whole(*images: np.ndarray) -> bool:
    return all(np.isfinite(image).all() for image in images)


def filled(frame: np.ndarray) -> np.ndarray:
    """An H x W x C frame whose small holes are interpolated, and whose large ones hold its mean.

    A network takes a blank area for something in front of the scene. An interpolated one has streaks that stand still.
    """
    if is_whole(frame):
        return frame
    known = has_data(frame)
    if not known.any():
        return np.zeros_like(frame)
    mean = frame[known].mean(axis=0, dtype=np.float64).astype(np.float32)
    return np.where(_closed(known)[..., None], interpolated(frame, known), mean)


def interpolated(image: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """H x W x C, kept where the H x W weights are 1 and smooth where they are 0: pull-push (Gortler et al., 1996)."""
    weights = weights.astype(np.float32)
    planes = [np.where(weights > 0, plane, 0) * weights for plane in np.moveaxis(image, -1, 0)]
    return np.atleast_3d(cv2.merge(_pull_push(planes, weights)))


def _pull_push(weighted: list[np.ndarray], weights: np.ndarray) -> list[np.ndarray]:
    """Plane by plane, as NumPy is slow to spread weights over a short last axis."""
    if weights.size == 1:
        return [plane / np.maximum(weights, 1e-20) for plane in weighted]
    gain = 1 / np.maximum(below := cv2.pyrDown(weights), 0.25)  # a cell is trusted in full once a quarter has data
    coarse, rest = _pull_push([cv2.pyrDown(plane) * gain for plane in weighted], below * gain), 1 - weights
    return [own + rest * cv2.pyrUp(each, dstsize=rest.shape[::-1]) for own, each in zip(weighted, coarse, strict=True)]


def scorable(known: np.ndarray) -> np.ndarray:
    """The pixels with data that lie so far from a large hole that a loss's window does not reach its edge."""
    return far_from_holes(known, WINDOW_REACH)


def far_from_holes(known: np.ndarray, reach: int) -> np.ndarray:
    return known & (cv2.erode(_closed(known), np.ones((2 * reach + 1,) * 2, np.uint8)) > 0)


def shrunk(frame: np.ndarray, size: Size) -> np.ndarray:
    """A float frame, resized by area. A pixel has data if at least half of it has."""
    resize = partial(cv2.resize, dsize=size[::-1], interpolation=cv2.INTER_AREA)
    if is_whole(frame):
        return resize(frame)
    known = np.isfinite(frame)
    share = resize(known.astype(np.float32))
    return resize(np.where(known, frame, 0)) / np.where(share >= 0.5, share, np.nan)


def median(values: np.ndarray, least: int = 1) -> np.ndarray:
    """Of the known values along the last axis, if there are enough; the lower of two. `np.nanmedian` is much slower."""
    counts = np.isfinite(values).sum(axis=-1, keepdims=True)
    return np.take_along_axis(np.sort(values), np.where(counts < least, -1, (counts - 1) // 2), axis=-1)[..., 0]


def _closed(known: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(known.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((SMALL_HOLE,) * 2, np.uint8))
