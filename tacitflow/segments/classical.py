"""A segmenter with no model: watershed cells, merged where their colours are alike."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tacitflow.segments.masks import LEAST_FILL, Segments, numbered

MOST_PIXELS = 1 << 19  # larger frames are segmented at this size
CELLS = 500
SMALLEST_CELL = 6  # px on a side
ALIKE = 8.0  # the distance in CIE Lab, with half of the lightness, up to which two regions merge
FLAT = 0.1  # a pixel where the colours change by more, as on an edge, says little of its region's colour
KEY_AREAS = (0.005, 0.1)  # of the frame
MOST_KEYS = 16


def classical_segments(frame: np.ndarray) -> Segments:
    """A partition has no overlaps to tell things by, so the key objects are the plump segments of middling size."""
    size, shrink = frame.shape[1::-1], min((MOST_PIXELS / frame[..., 0].size) ** 0.5, 1)
    small = cv2.resize(frame, [max(round(side * shrink), 1) for side in size], interpolation=cv2.INTER_AREA)
    small = cv2.GaussianBlur(small.clip(0, 1), (0, 0), 1)
    slope = cv2.morphologyEx(small, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)).sum(axis=2)
    colours, weights = cv2.cvtColor(small, cv2.COLOR_RGB2Lab) * (0.5, 1, 1), 1 / (slope**2 + FLAT**2)
    ids = numbered(_merged(_cells(small, slope), colours, weights))
    ids = cv2.resize(ids, size, interpolation=cv2.INTER_NEAREST_EXACT).astype(np.int32)

    shares, keys = np.bincount(ids.ravel()) / ids.size, []
    for segment in np.flatnonzero((KEY_AREAS[0] <= shares) & (shares <= KEY_AREAS[1])):
        mask = ids == segment
        _, _, width, height = cv2.boundingRect(mask.view(np.uint8))
        if mask.sum() >= LEAST_FILL * width * height:
            keys.append(mask)
    keys = sorted(keys, key=np.count_nonzero, reverse=True)[:MOST_KEYS]
    return Segments(ids, np.array(keys, bool).reshape(len(keys), *ids.shape))


def _cells(frame: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """Grown from the flattest pixel of each square of a grid, until they meet at the frame's edges."""
    height, width = frame.shape[:2]
    step = max(round((height * width / CELLS) ** 0.5), SMALLEST_CELL)
    cells = np.zeros((height + 2, width + 2), np.int32)  # OpenCV leaves the outermost pixels out
    padded = np.pad(slope, ((0, -height % step), (0, -width % step)), constant_values=np.inf)
    flattest = sliding_window_view(padded, (step, step))[::step, ::step].reshape(-1, step**2).argmin(axis=1)
    corners = np.mgrid[:height:step, :width:step].reshape(2, -1)
    cells[*(1 + corners + np.divmod(flattest, step))] = 1 + np.arange(len(flattest))
    cv2.watershed(np.pad(np.rint(255 * frame).astype(np.uint8), ((1, 1), (1, 1), (0, 0)), mode="edge"), cells)
    filled = cells[1:-1, 1:-1].astype(np.float32)
    while filled.min() <= 0:  # the lines between cells
        filled = np.where(filled > 0, filled, cv2.dilate(filled, np.ones((3, 3), np.uint8)))
    return filled.astype(np.int64)


def _merged(cells: np.ndarray, colours: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Neighbours are tried in the order of their likeness, each time with the mean colours of their whole regions."""
    count = cells.max() + 1
    areas = np.bincount(cells.ravel(), weights.ravel()).clip(1e-6)
    sums = np.stack([np.bincount(cells.ravel(), (weights * each).ravel()) for each in colours.transpose(2, 0, 1)], 1)
    touching = [(one * count + two)[one != two] for one, two in ((cells[1:], cells[:-1]), (cells.T[1:], cells.T[:-1]))]
    ones, twos = np.divmod(np.unique(np.concatenate(touching)), count)
    means, regions = sums / areas[:, None], np.arange(count)
    for edge in np.argsort(np.linalg.norm(means[ones] - means[twos], axis=1), kind="stable"):
        one, two = regions[ones[edge]], regions[twos[edge]]
        if one != two and np.linalg.norm(sums[one] / areas[one] - sums[two] / areas[two]) < ALIKE:
            regions[regions == two] = one
            sums[one], areas[one] = sums[one] + sums[two], areas[one] + areas[two]
    return regions[cells]
