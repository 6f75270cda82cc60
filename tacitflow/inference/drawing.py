"""Pictures that explain themselves: flow with its colour wheel, signed fields with their bar, arrows and trails."""

from collections.abc import Sequence

import cv2
import numpy as np

from tacitflow.formats.colour_wheel import colour_flow
from tacitflow.inference.motion.fields import grid_centres, on_grid

FONT = cv2.FONT_HERSHEY_SIMPLEX
BITS = 4  # of a coordinate that OpenCV takes for a part of a pixel
BLACK, YELLOW = (0, 0, 0), (255, 230, 0)
BLUE, RED = np.array([33, 102, 172]), np.array([178, 24, 43])
LEAST_SIDE = 32  # px; under a smaller picture, no legend could be read
ARROWS_ACROSS, LEAST_SPACING = 48, 12


def show_number(value: float) -> str:
    """To three digits, with an exponent only if it is tiny or huge."""
    return f"{float(f'{value:.3g}'):g}"


def wheel(radius: int) -> np.ndarray:
    """The key to the colours: flow that points outward, and is at full colour at the rim."""
    span = np.linspace(-1, 1, 2 * radius)
    flow = np.stack(np.meshgrid(span, span), axis=-1)
    return colour_flow(flow * (np.linalg.norm(flow, axis=-1, keepdims=True) <= 1), 1.0)


def flow_with_legend(flow: np.ndarray, scale: float, label: str) -> np.ndarray:
    """`label` says what `scale` px stand for."""
    return with_legend(colour_flow(flow, scale), wheel(_key_size(flow.shape)), label)


def signed_with_legend(plane: np.ndarray, limit: float, name: str, unit: str) -> np.ndarray:
    """Blue below zero and red above, at full colour from `limit` on; black where unknown."""
    size = _key_size(plane.shape)
    bar = _signed(np.tile(np.linspace(-1, 1, 2 * size), (size, 1)))
    return with_legend(_signed(plane / limit), bar, name, f"+/-{show_number(limit)} {unit}".removesuffix(" 1"))


def arrows(picture: np.ndarray, flow: np.ndarray, scale: float, label: str, spacing: int | None) -> np.ndarray:
    """Over a frame. A flow of `scale` px reaches from one arrow to the next."""
    height, width = flow.shape[:2]
    spacing = spacing or min(max(max(height, width) // ARROWS_ACROSS, LEAST_SPACING), height, width)
    starts = np.dstack(np.meshgrid(grid_centres(width, spacing), grid_centres(height, spacing)))
    steps = np.dstack([on_grid(flow[..., axis], spacing) for axis in (0, 1)]).clip(-4 * scale, 4 * scale) * (
        spacing / scale
    )
    picture, known = (0.7 * picture).astype(np.uint8), np.isfinite(steps).all(axis=-1)
    for start, step in zip(starts[known], steps[known], strict=True):
        _arrow(picture, start, start + step, YELLOW)
    key = np.full((2 * _key_size(flow.shape), spacing + 2, 3), 255, np.uint8)
    _arrow(key, np.array([0.5, len(key) / 2]), np.array([0.5 + spacing, len(key) / 2]), BLACK)
    return with_legend(picture, key, label)


def trails(picture: np.ndarray, history: Sequence[np.ndarray], visible: np.ndarray) -> np.ndarray:
    """Over a frame, from the points' latest N x 2 places. A point that is hidden is a ring, with no trail."""
    picture, paths = picture.copy(), np.stack(history, axis=1)
    hues = np.arange(len(paths)) * 137.5 * np.pi / 180  # the golden angle keeps neighbours apart
    colours = colour_flow(np.stack([np.cos(hues), np.sin(hues)], axis=-1)[None], 1.0)[0].tolist()
    width = max(round(max(picture.shape[:2]) / 800), 1)
    for path, colour, shows in zip(paths, colours, visible, strict=True):
        if len(places := _fixed(path[np.isfinite(path).all(axis=1)])):
            cv2.circle(picture, places[-1].tolist(), 2 * width << BITS, colour, -1 if shows else 1, cv2.LINE_AA, BITS)
            if shows:
                cv2.polylines(picture, [places], False, colour, width, cv2.LINE_AA, BITS)
    return picture


def _arrow(picture: np.ndarray, start: np.ndarray, end: np.ndarray, colour: tuple[int, int, int]) -> None:
    width = max(round(max(picture.shape[:2]) / 1200), 1)
    cv2.arrowedLine(picture, _fixed(start).tolist(), _fixed(end).tolist(), colour, width, cv2.LINE_AA, BITS, 0.3)


def _fixed(points: np.ndarray) -> np.ndarray:
    return np.rint(points.clip(-1e6, 1e6) * (1 << BITS)).astype(np.int32)


def _signed(shares: np.ndarray) -> np.ndarray:
    own = np.nan_to_num(shares).clip(-1, 1)[..., None]
    colours = 255 + np.abs(own) * (np.where(own > 0, RED, BLUE) - 255)
    return np.rint(colours * np.isfinite(shares)[..., None]).astype(np.uint8)


def _key_size(shape: tuple[int, ...]) -> int:
    return int(np.clip(min(shape[:2]) // 16, 10, 60))


def legend_height(shape: tuple[int, ...]) -> int:
    return 0 if min(shape[:2]) < LEAST_SIDE else 2 * _key_size(shape) + 4


def with_legend(picture: np.ndarray, key: np.ndarray | None, *lines: str) -> np.ndarray:
    """In a white strip below it, which hides no data."""
    if not (height := legend_height(picture.shape)):
        return picture
    key, size = np.zeros((0, 0, 3), np.uint8) if key is None else key, max(_key_size(picture.shape) / 40, 0.3)
    weight, pitch, left = max(round(1.5 * size), 1), round(32 * size) + 1, key.shape[1] + 5
    width = left + max((cv2.getTextSize(line, FONT, size, weight)[0][0] for line in lines), default=0) + 3
    legend, top = np.full((height, max(width, picture.shape[1]), 3), 255, np.uint8), (height - len(key)) // 2
    legend[top : top + len(key), 2 : 2 + key.shape[1]] = key
    for number, line in enumerate(lines):
        base = (height - pitch * len(lines)) // 2 + pitch * (number + 1) - pitch // 4
        cv2.putText(legend, line, (left, base), FONT, size, BLACK, weight, cv2.LINE_AA)
    return np.vstack([picture, cv2.resize(legend, (picture.shape[1], height), interpolation=cv2.INTER_AREA)])
