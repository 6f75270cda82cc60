"""Values of an H x W x C image at ... x 2 points (x, y), which need not be whole. Beyond an edge, the edge repeats."""

import cv2
import numpy as np

from tacitflow.footage.no_data import has_data, interpolated, is_whole


def grid_of(image: np.ndarray) -> np.ndarray:
    """H x W x 2: each pixel's own place."""
    return np.indices(image.shape[:2], np.float32)[::-1].transpose(1, 2, 0)


def is_inside(points: np.ndarray, image: np.ndarray) -> np.ndarray:
    return np.asarray(((points >= -0.5) & (points <= np.subtract(image.shape[1::-1], 0.5))).all(axis=-1))


def completed(flow: np.ndarray) -> np.ndarray:
    """With a smooth guess where it is unknown."""
    return flow if is_whole(flow) else interpolated(flow, has_data(flow))


def blurred(flow: np.ndarray, deviation: float) -> np.ndarray:
    """A flow that is linear stays as it is, up to its edges."""
    if not (reach := int(3 * deviation)):
        return flow
    padded = np.pad(flow, ((reach, reach), (reach, reach), (0, 0)), "reflect", reflect_type="odd")
    return cv2.GaussianBlur(padded, (2 * reach + 1,) * 2, deviation)[reach:-reach, reach:-reach]


def sample(image: np.ndarray, points: np.ndarray, cubic: bool = False) -> np.ndarray:
    """The cubic kernel is Catmull and Rom's. Those of OpenCV and torch shift a smooth image by up to 0.05 px."""
    height, width, channels = image.shape
    pixels = image.reshape(-1, channels)
    columns, rows = (_taps(points[..., axis], side, cubic) for axis, side in enumerate((width, height)))
    total = np.zeros((*points.shape[:-1], channels), np.result_type(image, np.float32))
    for row, down in rows:
        total += down * sum(across * pixels.take(row * width + column, axis=0) for column, across in columns)
    return total


def _taps(places: np.ndarray, side: int, cubic: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    """The indices along one axis, each with its weights."""
    places = places.clip(0, side - 1)
    whole, t = np.floor(places).astype(np.intp), (places % 1)[..., None].astype(np.float32)
    weights = {0: 1 - t, 1: t}
    if cubic:
        s = 1 - t
        weights = {
            -1: -t * s * s / 2,
            0: 1 + t * t * (1.5 * t - 2.5),
            1: 1 + s * s * (1.5 * s - 2.5),
            2: -s * t * t / 2,
        }
    return [((whole + step).clip(0, side - 1), weight) for step, weight in weights.items()]
