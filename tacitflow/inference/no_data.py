"""Flow between frames that have pixels with no data.

Whatever fills those pixels has an edge that stands still, and drags the flow near it. So after a first estimate, each
frame is completed from the other along the flow, which makes the filling move with the scene, and the flow is
estimated again. Only the pixels with data ever enter it.
"""

from collections.abc import Callable

import cv2
import numpy as np

from tacitflow.footage.no_data import filled, has_data, interpolated, is_whole

MOST_PASSES = 6
SETTLED = 0.02  # px that the flow near the edge changes by in a pass, on average
REACH = 8  # px from the edge, within which the flow is trusted less

Fields = Callable[[np.ndarray, np.ndarray], list[np.ndarray]]  # from two whole frames: the forward flow, then others


def around_no_data(fields: Fields, first: np.ndarray, second: np.ndarray, both_ways: bool) -> list[np.ndarray]:
    """The fields, with NaN where frame 1 has no data; or frame 2, for the second field if it is the backward flow."""
    if is_whole(first, second):
        return fields(first, second)
    known = [has_data(first), has_data(second)]
    results = fields(filled(first), filled(second))
    if not (known[0].any() and known[1].any()):
        return [np.full_like(each, np.nan) for each in results]
    depths = [cv2.distanceTransform(each.astype(np.uint8), cv2.DIST_L2, 3).clip(max=REACH) / REACH for each in known]
    for _ in range(MOST_PASSES - 1):
        flow = results[0]
        trust = np.minimum(depths[0], _warp(depths[1], flow, cv2.INTER_LINEAR)) ** 2
        results = fields(*_completed(first, second, interpolated(flow, trust)))
        changes = np.linalg.norm(results[0] - flow, axis=-1)[known[0] & (trust < 1)]
        if not changes.size or not changes.mean() > SETTLED:
            break
    return [np.where(known[both_ways and n == 1][..., None], each, np.nan) for n, each in enumerate(results)]


def _completed(first: np.ndarray, second: np.ndarray, flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    back = -flow
    for _ in range(3):
        back = -_warp(flow, back, cv2.INTER_LINEAR)
    known, other_known = has_data(first), has_data(second)
    shown = _warp(other_known.astype(np.float32), flow, cv2.INTER_LINEAR) > 0.99
    theirs = _warp(interpolated(second, other_known), flow, cv2.INTER_CUBIC)
    one = interpolated(np.where(known[..., None], first, theirs), known | shown)
    return one, np.where(other_known[..., None], second, _warp(one, back, cv2.INTER_CUBIC))


def _warp(image: np.ndarray, flow: np.ndarray, interpolation: int) -> np.ndarray:
    y, x = np.indices(flow.shape[:2], np.float32)
    return cv2.remap(image, x + flow[..., 0], y + flow[..., 1], interpolation, borderMode=cv2.BORDER_REPLICATE)
