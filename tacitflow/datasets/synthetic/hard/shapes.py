"""Outlines and bends of the layers. An outline is a list of polygons, each n x 2."""

import cv2
import numpy as np

from tacitflow.augment.motions import placement
from tacitflow.datasets.synthetic.hard.canvas import moved
from tacitflow.datasets.synthetic.hard.surfaces import log_uniform

SQUARE = np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])


def heading(rng: np.random.Generator) -> np.ndarray:
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([np.cos(angle), np.sin(angle)])


def solid(rng: np.random.Generator) -> np.ndarray:
    """A box, a polygon, or a smooth or ragged blob, which reaches about 1 from the origin."""
    kind = rng.random()
    if kind < 0.2:
        return 0.8 * SQUARE
    if kind < 0.45:
        corners = rng.integers(3, 14)
        angles = 2 * np.pi * (np.arange(corners) + rng.random(corners)) / corners
        reach = rng.uniform(rng.uniform(0.4, 0.9), 1.1, corners)
    else:
        angles, orders = np.linspace(0, 2 * np.pi, 96, endpoint=False), np.arange(2, 32)[:, None]
        heights = rng.normal(0, rng.uniform(0.1, 0.5), orders.shape) / orders ** rng.uniform(0.8, 2)
        reach = np.exp((heights * np.sin(orders * angles + rng.uniform(0, 7, orders.shape))).sum(0))
        reach *= 1.1 / reach.max()
    return reach[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)


def placed(shape: np.ndarray, middle: np.ndarray, reach: tuple[float, float], angle: float = 0) -> np.ndarray:
    return moved(placement(np.zeros(2), middle, angle=angle), shape * reach)


def any_outline(middle: np.ndarray, radius: float, rng: np.random.Generator) -> list[np.ndarray]:
    """Mostly one solid; otherwise poles or twigs, or a spray of leaves."""
    kind, angle = rng.random(), rng.uniform(0, 7) * (rng.random() < 0.8)
    if kind < 0.84:
        return [placed(solid(rng), middle, (radius, radius * rng.uniform(0.3, 1) ** 0.7), angle)]
    places = middle + rng.normal(0, radius / 2, (rng.integers(1, 5) if kind < 0.94 else rng.integers(5, 20), 2))
    if kind < 0.94:
        disorder = rng.random() ** 2
        reaches = [(log_uniform(rng, 0.7, 7), 1.5 * radius) for _ in places]
        return [placed(SQUARE, *each, angle + disorder * rng.normal()) for each in zip(places, reaches, strict=True)]
    leaf, side = solid(rng), log_uniform(rng, 3, 14)
    return [placed(leaf, place, (side, side / 2), rng.uniform(0, 7)) for place in places]


def bend(span: np.ndarray, most: float, rng: np.random.Generator) -> np.ndarray:
    """A smooth field over a box of that size, of about `most` px, but never so steep that it folds.

    Half of them also have the parallax of a relief, which is finer, and lies along one direction.
    """
    spacing = span.max() / rng.uniform(1, 4)
    columns, rows = (span // spacing + 2).astype(int)
    field: np.ndarray = rng.normal(0, min(most, 0.06 * spacing) * rng.random(), (rows, columns, 2))
    if rng.random() < 0.5:
        spacing = min(spacing, log_uniform(rng, 12, 60))
        field = cv2.resize(field, (span // spacing + 2).astype(int).tolist(), interpolation=cv2.INTER_CUBIC)
        field += heading(rng) * rng.normal(0, min(most / 2, 0.04 * spacing) * rng.random(), (*field.shape[:2], 1))
    return field.astype(np.float32)
