"""Random shapes for cut-outs."""

import cv2
import numpy as np

WHITE = (255,)


def outline(side: int, rng: np.random.Generator) -> np.ndarray:
    """The opacity, up to 255, of a polygon, a blob, some bars or particles, in a square with an empty border."""
    canvas = np.zeros((side, side), np.uint8)
    (_polygon, _blob, _bars, _particles)[rng.choice(4, p=[0.42, 0.38, 0.15, 0.05])](canvas, rng)
    canvas[[0, -1]] = canvas[:, [0, -1]] = 0
    return canvas


def _polygon(canvas: np.ndarray, rng: np.random.Generator) -> None:
    corners = rng.integers(3, 14)
    angles = 2 * np.pi * (np.arange(corners) + rng.random(corners)) / corners
    _fill(canvas, angles, rng.uniform(rng.uniform(0.2, 0.9), 1, corners), rng)


def _blob(canvas: np.ndarray, rng: np.random.Generator) -> None:
    angles, orders = np.linspace(0, 2 * np.pi, 96, endpoint=False), np.arange(2, 14)[:, None]
    heights = rng.normal(0, rng.uniform(0.1, 0.5), orders.shape) / orders ** rng.uniform(0.8, 1.6)
    reach = np.exp((heights * np.sin(orders * angles + rng.uniform(0, 7, orders.shape))).sum(0))
    _fill(canvas, angles, reach / reach.max(), rng)


def _fill(canvas: np.ndarray, angles: np.ndarray, reach: np.ndarray, rng: np.random.Generator) -> None:
    points = reach[:, None] * np.stack([np.cos(angles), np.sin(angles) * rng.uniform(0.15, 1) ** 0.7], axis=1)
    cv2.fillPoly(canvas, [((points + 1) * len(canvas) / 2).astype(np.int32)], WHITE, cv2.LINE_AA)


def _bars(canvas: np.ndarray, rng: np.random.Generator) -> None:
    """Poles, a fence or twigs."""
    side, disorder = len(canvas), rng.random() ** 2
    for _ in range(rng.integers(1, 5)):
        level = rng.random()
        ends = np.array([[0, level], [1, level]]) + disorder * rng.normal(0, 0.4, (2, 2))
        start, end = (side * ends).astype(int).tolist()
        cv2.line(canvas, start, end, WHITE, int(np.exp(rng.uniform(0.5, 2.5))), cv2.LINE_AA)


def _particles(canvas: np.ndarray, rng: np.random.Generator) -> None:
    radius = np.exp(rng.uniform(0, 1.6))
    count = int(canvas.size * rng.uniform(0.005, 0.06) / radius**2) + 1
    for centre in rng.integers(len(canvas), size=(min(count, 400), 2)).tolist():
        cv2.circle(canvas, centre, round(radius * rng.uniform(0.6, 1.4)), WHITE, cv2.FILLED, cv2.LINE_AA)
