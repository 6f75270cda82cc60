"""Flow as colour: hue for direction and saturation for speed, on the wheel of Baker et al. (IJCV 2011)."""

import numpy as np

# Red, yellow, green, cyan, blue, magenta and red again, spaced by how many hues the eye tells apart between them.
_HUES = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1], [1, 0, 1], [1, 0, 0]])
_TURNS = np.cumsum([0, 15, 6, 4, 11, 13, 6]) / 55
SLOWEST_SCALE = 1.0  # px; without a floor, the noise in a still scene would be drawn at full colour


def colour_scale(flow: np.ndarray) -> float:
    """The speed to draw at full saturation. `flow` is ... x 2, so one scale can serve many frames."""
    speeds = np.linalg.norm(flow, axis=-1)
    speeds = speeds[np.isfinite(speeds)]
    return max(float(np.percentile(speeds, 99)), SLOWEST_SCALE) if speeds.size else SLOWEST_SCALE


def colour_flow(flow: np.ndarray, scale: float | None = None) -> np.ndarray:
    """H x W x 2 flow as H x W x 3 uint8 RGB: white at rest, red to the right, black where unknown."""
    known = np.isfinite(flow).all(axis=-1, keepdims=True)
    scale = scale or colour_scale(flow)
    flow = np.where(known, flow, 0)
    turn = np.arctan2(flow[..., 1], flow[..., 0]) / (2 * np.pi) % 1
    hue = np.stack([np.interp(turn, _TURNS, channel) for channel in _HUES.T], axis=-1)
    saturation = np.minimum(np.linalg.norm(flow, axis=-1, keepdims=True) / scale, 1)
    return np.rint(255 * known * (1 - saturation * (1 - hue))).astype(np.uint8)
