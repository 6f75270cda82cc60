"""Flow between frames that have pixels with no data.

Whatever fills those pixels has an edge that stands still, and drags the flow near it. So after a first estimate, each
frame is completed from the other along the flow, which makes the filling move with the scene, and the flow is
estimated again. Only the pixels with data ever enter it. For large frames, shrunk copies give the first estimate.
"""

from collections.abc import Callable

import cv2
import numpy as np

from tacitflow.footage.no_data import far_from_holes, filled, has_data, interpolated, is_whole, shrunk

MOST_PASSES = 6
SETTLED = 0.02  # px that the flow near the edge changes by in a pass, on average
REACH = 8  # px from the edge, within which the flow is trusted less
LARGE, SHRINK, ROUGH_PASSES = 256, 4, 3  # px on the shorter side; times; and the most estimates at that size
WIDE = 16  # px; shrinking is for data that mostly lies so far from an edge, as it would cost a small region its motion
CLOSE = 2.0  # px; one pass removes nearly all of the drag from an estimate that was right to this

Fields = Callable[[np.ndarray, np.ndarray], list[np.ndarray]]  # from two whole frames: the forward flow, then others


def around_no_data(fields: Fields, first: np.ndarray, second: np.ndarray, both_ways: bool) -> list[np.ndarray]:
    """The fields, with NaN where frame 1 has no data; or frame 2, for the second field if it is the backward flow."""
    if is_whole(first, second):
        return fields(first, second)
    known = [has_data(first), has_data(second)]
    if not (known[0].any() and known[1].any()):
        return [np.full_like(each, np.nan) for each in fields(filled(first), filled(second))]
    results = _in_passes(fields, first, second, MOST_PASSES)
    for number, each in enumerate(results):
        each[~known[both_ways and number == 1]] = np.nan
    return results


def _in_passes(fields: Fields, first: np.ndarray, second: np.ndarray, most: int) -> list[np.ndarray]:
    size, known = first.shape[:2], has_data(first)
    if min(size) < LARGE or most == ROUGH_PASSES or far_from_holes(known, WIDE).sum() < known.sum() / 2:
        last = fields(filled(first), filled(second))[0]
        flow, settled = _extended(last, first, second), SETTLED
    else:
        small = [shrunk(frame, (size[0] // SHRINK, size[1] // SHRINK)) for frame in (first, second)]
        rough = _extended(_in_passes(fields, small[0], small[1], ROUGH_PASSES)[0], *small)
        last = flow = cv2.resize(rough * np.divide(size, rough.shape[:2], dtype=np.float32)[::-1], size[::-1])
        settled = CLOSE
    near = np.nonzero(known & (_depth(first, second, flow) < 1))
    weights = np.ones(len(near[0]))
    if settled == CLOSE:  # in blank places, two sizes give two guesses
        weights = np.nan_to_num(np.abs(cv2.Laplacian(first[..., 1], -1, ksize=3)[near]))
    for number in range(1, most):
        results = fields(*_completed(first, second, flow))
        changes = np.linalg.norm(results[0][near] - last[near], axis=-1)
        if number == most - 1 or not changes @ weights > settled * weights.sum():
            break
        last, flow, settled = results[0], _extended(results[0], first, second), SETTLED
    return results


def _depth(first: np.ndarray, second: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """From 0 to 1: how far from an edge each pixel lies, in both frames."""
    one, two = (cv2.distanceTransform(has_data(each).view(np.uint8), cv2.DIST_L2, 3) for each in (first, second))
    return np.minimum(one, _warp(two.clip(max=REACH), flow, cv2.INTER_LINEAR)) / REACH


def _extended(flow: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Smoothly, from where it is trusted to the edges and beyond."""
    return interpolated(flow, _depth(first, second, flow) ** 2)


def _completed(first: np.ndarray, second: np.ndarray, flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    back = -flow
    for _ in range(3):
        back = -_warp(flow, back, cv2.INTER_LINEAR)
    both = _warp(second, flow, cv2.INTER_LINEAR)  # which reaches nearer to an edge than the cubic kernel does
    for better in (_warp(second, flow, cv2.INTER_CUBIC), first):
        both = cv2.copyTo(better, has_data(better).view(np.uint8), both)
    one = interpolated(both, has_data(both))
    return one, cv2.copyTo(second, has_data(second).view(np.uint8), _warp(one, back, cv2.INTER_CUBIC))


def _warp(image: np.ndarray, flow: np.ndarray, interpolation: int) -> np.ndarray:
    y, x = np.arange(len(flow), dtype=np.float32)[:, None], np.arange(flow.shape[1], dtype=np.float32)
    return cv2.remap(image, x + flow[..., 0], y + flow[..., 1], interpolation, borderMode=cv2.BORDER_REPLICATE)
