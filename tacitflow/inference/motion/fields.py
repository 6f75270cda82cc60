"""What is derived from a flow: its gradient, vorticity, divergence and strain; and its averages on a grid."""

from collections.abc import Iterable

import cv2
import numpy as np

from tacitflow.footage.no_data import SMALL_HOLE, far_from_holes, has_data
from tacitflow.inference.motion.sampling import grid_of, is_inside

WINDOW = 13  # px
MARGIN = 8  # px; beside an edge of the data, a network's flow errs by too little to be invalid, but enough for a slope
ENOUGH = 0.5  # of a whole window's spread, which the known pixels must have in every direction
DERIVED = {
    "vorticity": ("vorticity",),
    "divergence": ("divergence",),
    "strain": ("strain_xx", "strain_yy", "strain_xy"),
}


def inner_flow(flow: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """With NaN where it is not valid, or near an edge of the frame or of a large hole."""
    inner = far_from_holes(np.pad(is_inside(grid_of(flow) + flow, flow), SMALL_HOLE), MARGIN)
    return np.where((valid & inner[SMALL_HOLE:-SMALL_HOLE, SMALL_HOLE:-SMALL_HOLE])[..., None], flow, np.nan)


def gradient(flow: np.ndarray, window: int) -> np.ndarray:
    """H x W x 2 x 2: the slopes of u and of v, along x and along y. They are NaN where the flow is.

    They are those of a plane that is fitted to the known pixels in a square window, with Hann's weights. They are NaN
    too where those pixels lie so much to one side, or are so few, that the slopes would be far noisier than elsewhere.
    """
    offsets = np.arange(window, dtype=np.float64) - window // 2
    weights, known = np.cos(np.pi * offsets / (window + 1)) ** 2, has_data(flow)

    def moment(image: np.ndarray, x: int, y: int) -> np.ndarray:
        kernels = weights * offsets**x, weights * offsets**y
        return np.atleast_3d(cv2.sepFilter2D(image, cv2.CV_64F, *kernels, borderType=cv2.BORDER_CONSTANT))

    ones, values = known.astype(np.float64), np.where(known[..., None], flow, 0).astype(np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        total = moment(ones, 0, 0)
        x, y, mean = moment(ones, 1, 0) / total, moment(ones, 0, 1) / total, moment(values, 0, 0)
        xx, yy = moment(ones, 2, 0) - total * x * x, moment(ones, 0, 2) - total * y * y
        xy = moment(ones, 1, 1) - total * x * y
        along_x, along_y = moment(values, 1, 0) - mean * x, moment(values, 0, 1) - mean * y
        determinant = xx * yy - xy * xy
        least = (xx + yy) / 2 - np.sqrt((xx - yy) ** 2 / 4 + xy * xy)
        determinant[~known | ~(least >= ENOUGH * weights.sum() * (weights * offsets**2).sum())[..., 0]] = np.nan
    slopes = (yy * along_x - xy * along_y, xx * along_y - xy * along_x)
    return (np.stack(slopes, axis=-1) / determinant[..., None]).astype(np.float32)


def derived(slopes: np.ndarray, kinds: Iterable[str]) -> dict[str, np.ndarray]:
    """From the gradient of a displacement. The strain is Green and Lagrange's, so a rigid turn has none."""
    (ux, uy), (vx, vy) = np.moveaxis(slopes, (-2, -1), (0, 1))
    formulas = {
        "vorticity": lambda: vx - uy,
        "divergence": lambda: ux + vy,
        "strain_xx": lambda: ux + (ux * ux + vx * vx) / 2,
        "strain_yy": lambda: vy + (uy * uy + vy * vy) / 2,
        "strain_xy": lambda: (uy + vx + ux * uy + vx * vy) / 2,
    }
    return {name: formulas[name]() for kind in kinds for name in DERIVED[kind]}


def on_grid(plane: np.ndarray, spacing: int) -> np.ndarray:
    """The means of the whole squares of that side, from the top left. A square that is mostly NaN gives NaN."""
    rows, columns = plane.shape[0] // spacing, plane.shape[1] // spacing
    squares = plane[: rows * spacing, : columns * spacing].reshape(rows, spacing, columns, spacing)
    counts = np.isfinite(squares).sum(axis=(1, 3))
    return (
        np.nansum(squares, axis=(1, 3), dtype=np.float64) / np.where(2 * counts >= spacing**2, counts, np.nan)
    ).astype(np.float32)


def grid_centres(length: int, spacing: int) -> np.ndarray:
    """Of those squares along an axis, in px."""
    return spacing * np.arange(length // spacing) + (spacing - 1) / 2
