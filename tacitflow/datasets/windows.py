"""Choosing the part of a pair to look at."""

from collections.abc import Callable, Sequence

import numpy as np

from tacitflow.augment.views import random_window
from tacitflow.formats.frames import Size

WINDOWS_TRIED = 3  # those with more motion are likelier to be taken
LEAST_DATA = 0.25  # of a window

Window = tuple[slice, slice]
WHOLE: Window = (slice(None), slice(None))


def busy_window(
    frames: Sequence[np.ndarray],
    size: Size,
    rng: np.random.Generator,
    scaled: Callable[[np.ndarray], np.ndarray] = np.asarray,
    overhang: float = 0,
) -> Window:
    """A random window with data, which favours change between the two frames once they are `scaled`.

    It may be drawn up to `overhang` of its size beyond an edge, and is then pushed back. So edges are seen more often.
    """
    shape, margin = np.array(frames[0].shape[:2]), (overhang * np.array(size)).astype(int)
    drawn = [random_window((shape + 2 * margin).tolist(), size, rng) for _ in range(WINDOWS_TRIED)]
    windows = [_pushed_inside(np.array([y.start, x.start]) - margin, size, shape) for y, x in drawn]
    windows = [onto_data(window, frames[0], rng) for window in windows]
    glimpses = [[scaled(frame[window][::4, ::4]) for frame in frames] for window in windows]
    changes = np.array([np.nan_to_num(np.abs(one - two)).mean() + 1e-9 for one, two in glimpses], np.float64)
    return windows[rng.choice(len(windows), p=changes / changes.sum())]


def onto_data(window: Window, frame: np.ndarray, rng: np.random.Generator) -> Window:
    """If a stored frame has little data in the window: one of that size around a random pixel that has."""
    if frame.dtype.kind != "f" or np.isfinite(frame[window][::4, ::4]).mean() >= LEAST_DATA:
        return window
    if not len(places := np.argwhere(np.isfinite(frame[::4, ::4]))):
        return window
    size = frame[window].shape[:2]
    return _pushed_inside(4 * rng.choice(places)[:2] - np.array(size) // 2, size, np.array(frame.shape[:2]))


def _pushed_inside(corner: np.ndarray, size: Size, shape: np.ndarray) -> Window:
    top, left = np.clip(corner, 0, shape - size).tolist()
    return slice(top, top + size[0]), slice(left, left + size[1])
