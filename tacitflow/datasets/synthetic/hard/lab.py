"""Scenes from a laboratory: particles in a fluid, speckle, tracers over a bed, cells that flash, and meshes."""

import cv2
import numpy as np

from tacitflow.augment.motions import random_homography
from tacitflow.datasets.synthetic.hard.bodies import small_objects
from tacitflow.datasets.synthetic.hard.canvas import Canvas, Layer, pixels
from tacitflow.datasets.synthetic.hard.surfaces import Surfaces, log_uniform

MOST_STAMPED = 400_000  # pixels of all the spots of a frame


def fluid(size: np.ndarray, surfaces: Surfaces, rng: np.random.Generator) -> Canvas:
    """Particles in a light sheet, some of which leave it; or a texture that the eddies carry."""
    canvas, drift = Canvas(size), _drift(size, 14 * rng.random() ** 3, rng)
    if rng.random() < 0.2:
        canvas.paint(Layer(surfaces.any(), drift, bend=_eddies(size, rng)))
        return canvas
    dark = rng.random() < 0.2
    ground = 0.3 * rng.random() ** 4
    canvas.paint(Layer(surfaces.plain(1 - ground if dark else ground), drift, bend=_eddies(size, rng)))
    sigma = log_uniform(rng, 0.4, 1.8)
    count = int(size.prod() * log_uniform(rng, 0.006, 0.12) / max(sigma, 0.7) ** 2)
    heights = log_uniform(rng, 0.3, 1.4) * np.exp(-2 * rng.random() * rng.normal(0, 1, count) ** 2)
    shown = rng.random((2, count)) > 0.3 * rng.random() ** 3
    _add(canvas, _spots(canvas.flow, (-1 if dark else 1) * heights * shown, sigma, rng), np.ones(3))
    return canvas


def tracers(size: np.ndarray, surfaces: Surfaces, rng: np.random.Generator) -> Canvas:
    """Sparse spots over a faint, still bed, as seeds on a river. The flow is the water's, between them too."""
    canvas, drift = Canvas(size), _drift(size, log_uniform(rng, 1, 10), rng)
    canvas.paint(Layer(surfaces.any(faint=1), np.eye(3)))
    canvas.flow = cv2.perspectiveTransform(pixels(*size) + _eddies(size, rng, finest=6), drift) - pixels(*size)
    sigma, height = log_uniform(rng, 0.8, 3), rng.uniform(0.2, 0.7)
    count = int(size.prod() * log_uniform(rng, 0.002, 0.015) / sigma**2) + 1
    light = _spots(canvas.flow, np.tile(height * rng.uniform(0.5, 1, count), (2, 1)), sigma, rng)
    _add(canvas, light, _tint(rng) * rng.choice([1, -0.6], p=[0.8, 0.2]))
    return canvas


def cells(size: np.ndarray, surfaces: Surfaces, rng: np.random.Generator) -> Canvas:
    """Spots on a tissue that hardly moves. They look alike, and each may light up or go dim."""
    canvas = Canvas(size)
    drift = np.eye(3) if rng.random() < 0.5 else _drift(size, log_uniform(rng, 0.3, 8), rng)
    tissue = surfaces.any(faint=0.85)
    canvas.paint(Layer(tissue._replace(colours=tissue.colours * rng.uniform(0.25, 1)), drift))
    flashes(canvas, rng)
    return canvas


def flashes(canvas: Canvas, rng: np.random.Generator) -> None:
    """Lights that go with the scene's flow, and switch on and off."""
    sigma = log_uniform(rng, 1.5, 7)
    count = int(canvas.size.prod() * log_uniform(rng, 1e-4, 1.5e-3) * min(4 / sigma, 1) ** 2) + 1
    lit = np.where(rng.random((2, count)) < rng.uniform(0.1, 0.7), 1, 0.4 * rng.random())
    _add(canvas, _spots(canvas.flow, rng.uniform(0.3, 0.9, count) * lit, sigma, rng), _tint(rng))


def mesh(size: np.ndarray, surfaces: Surfaces, rng: np.random.Generator) -> Canvas:
    """A periodic pattern fills the view. It moves so little that the nearest match is the true one."""
    canvas, period = Canvas(size), log_uniform(rng, 6, 48)
    pace = period * rng.uniform(0, 0.25)
    motion = random_homography(size / 2, pace, 0.5 * period / size.max() * rng.random() ** 2, size.max(), rng)
    canvas.paint(Layer(surfaces.mesh(period), motion))
    small_objects(canvas, int(rng.integers(7)) * (rng.random() < 0.5), motion, pace, surfaces, rng)
    return canvas


def _drift(size: np.ndarray, pace: float, rng: np.random.Generator) -> np.ndarray:
    return random_homography(size / 2, pace, 0.08 * rng.random() ** 2, size.max(), rng)


def _eddies(size: np.ndarray, rng: np.random.Generator, finest: float = 2) -> np.ndarray:
    """H x W x 2: the curl of noise in several octaves, which keeps areas as a fluid does."""
    width, height = size // 2 + 2
    slope, potential = 0.07 * rng.random() ** 1.2, np.zeros((height, width), np.float32)
    for length in np.geomspace(finest * log_uniform(rng, 1, 8), 80, 4):
        noise = rng.standard_normal((int(height / length) + 2, int(width / length) + 2), np.float32)
        smooth = cv2.GaussianBlur(cv2.resize(noise, (width, height)), (0, 0), min(length / 2, 12))
        potential += smooth * np.float32(slope * 4 * length**2 * min(8 / length, 1) ** 0.7)
    down, across = np.gradient(potential)
    return cv2.resize(np.dstack([down, -across])[1:-1, 1:-1], size.tolist())


def _tint(rng: np.random.Generator) -> np.ndarray:
    return 1 - rng.random(3) * rng.random() ** 2


def _spots(flow: np.ndarray, heights: np.ndarray, sigma: float, rng: np.random.Generator) -> list[np.ndarray]:
    """For each frame, H x W: Gaussian spots of 2 x n heights, at exact places that the flow joins."""
    (height, width), reach = flow.shape[:2], int(3 * sigma + 1)
    heights = heights[:, : MOST_STAMPED // (2 * reach + 1) ** 2]
    starts = rng.uniform(-8, (width + 8, height + 8), (1, heights.shape[1], 2)).astype(np.float32)
    steps = cv2.remap(flow, starts, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    frames = []
    for places, own in zip((starts[0], (starts + steps)[0]), heights, strict=True):
        near = np.rint(places).astype(int)[..., None] + np.arange(-reach, reach + 1)
        within = near.clip(0, [[width - 1], [height - 1]])
        profile = np.exp(-((near - places[..., None]) ** 2) / (2 * sigma**2)) * (near == within)
        light = (own[:, None] * profile[:, 1])[:, :, None] * profile[:, None, 0]
        flat = width * within[:, 1, :, None] + within[:, None, 0]
        frames.append(np.bincount(flat.ravel(), light.ravel(), height * width).reshape(height, -1).astype(np.float32))
    return frames


def _add(canvas: Canvas, lights: list[np.ndarray], tint: np.ndarray) -> None:
    for frame, light in zip(canvas.frames, lights, strict=True):
        frame += cv2.transform(light, tint[:, None])
