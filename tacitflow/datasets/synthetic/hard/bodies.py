"""Scenes of bodies that move and bend before a background, as in a film."""

import numpy as np

from tacitflow.augment.motions import placement, random_homography
from tacitflow.datasets.synthetic.hard.canvas import Canvas, Layer, Shadow, moved, shift
from tacitflow.datasets.synthetic.hard.shapes import any_outline, bend, heading, placed, solid
from tacitflow.datasets.synthetic.hard.surfaces import Surfaces, log_uniform

FASTEST = 0.3  # of the longer side, for a scene's typical speed


def bodies(size: np.ndarray, surfaces: Surfaces, rng: np.random.Generator) -> Canvas:
    speed = log_uniform(rng, 0.7, 12) if rng.random() < 0.35 else FASTEST * size.max() * log_uniform(rng, 0.1, 1)
    canvas = Canvas(size, shutter=rng.uniform(0.1, 0.6) if rng.random() < 0.35 else 0)
    if rng.random() < 0.25:
        camera = np.eye(3)
        backdrop = surfaces.plain(rng.random() ** 2) if rng.random() < 0.25 else surfaces.any(faint=0.4)
        canvas.paint(Layer(backdrop, camera))
    else:
        pace = speed * rng.uniform(0.05, 1)
        camera = random_homography(size / 2, pace, _strength(pace, size.max() / 2, rng), size.max(), rng)
        depth = bend(size, 0.3 * pace, rng) if rng.random() < 0.6 else None
        canvas.paint(Layer(surfaces.any(faint=0.3), camera, bend=depth, defocus=_defocus(rng)))
    for radius in sorted((size.min() * log_uniform(rng, 0.08, 0.9) for _ in range(rng.integers(7))), reverse=True):
        _body(canvas, radius, speed, camera, surfaces, rng)
    small_objects(canvas, int(rng.integers(7)) * (rng.random() < 0.5), camera, speed, surfaces, rng)
    return canvas


def swarm(size: np.ndarray, surfaces: Surfaces, rng: np.random.Generator) -> Canvas:
    """Many small objects before a slow background. A single one is too small a part of a pair to teach much."""
    canvas, pace = Canvas(size, shutter=0.2 * rng.random() ** 4), log_uniform(rng, 0.5, 20) * (rng.random() < 0.5)
    camera = random_homography(size / 2, pace, _strength(pace, size.max() / 2, rng), size.max(), rng)
    canvas.paint(Layer(surfaces.any(), camera))
    small_objects(canvas, int(size.prod() / log_uniform(rng, 5000, 20000)) + 1, camera, 20, surfaces, rng)
    return canvas


def small_objects(
    canvas: Canvas, count: int, camera: np.ndarray, speed: float, surfaces: Surfaces, rng: np.random.Generator
) -> None:
    """Most move by more than their own size."""
    for _ in range(count):
        middle, radius = rng.uniform(0.05, 0.95, 2) * canvas.size, log_uniform(rng, 7, 45)
        step = heading(rng) * (radius * rng.uniform(1, 6) if rng.random() < 0.7 else speed * rng.random())
        spin = placement(middle, middle + step, angle=rng.normal(0, 0.3) * rng.random() ** 3)
        outline = placed(solid(rng), middle, (radius, radius * rng.uniform(0.6, 1)), rng.uniform(0, 7))
        canvas.paint(Layer(surfaces.any(faint=0.1), camera @ spin, [outline]))


def _body(
    canvas: Canvas, radius: float, speed: float, camera: np.ndarray, surfaces: Surfaces, rng: np.random.Generator
) -> None:
    """It may have limbs of the same surface, which turn about their joints."""
    middle, pace = rng.uniform(0, 1, 2) * canvas.size, speed * log_uniform(rng, 0.1, 1.3)
    own = random_homography(middle, pace, _strength(pace, radius, rng), 3 * radius, rng)
    motion = camera @ own if rng.random() < 0.7 else own
    if rng.random() < 0.05:  # a caption, or a part of the vehicle that carries the camera
        motion, pace = shift(np.zeros(2)), 0
    surface = surfaces.mesh(log_uniform(rng, 8, 40)) if rng.random() < 0.04 else surfaces.any()
    gain, defocus = np.exp(rng.normal(0, 0.15) * rng.random() * min(pace / 30, 1)), _defocus(rng)
    field = bend(np.full(2, 2 * radius), 0.3 * pace, rng) if rng.random() < 0.6 else None
    shadow = _shadow(radius, rng) if rng.random() < 0.35 else None
    canvas.paint(Layer(surface, motion, any_outline(middle, radius, rng), field, gain, defocus, shadow=shadow))
    for _ in range(rng.integers(1, 4) * (rng.random() < 0.35)):
        angle, length = rng.uniform(0, 7), radius * rng.uniform(0.4, 0.9)
        joint, centre = moved(placement(np.zeros(2), middle, angle=angle), np.outer([0.4 * radius, radius], [1, 0]))
        turn = placement(joint, joint, angle=rng.uniform(-1, 1) * min(0.7 * pace / length, 0.5))
        limb = placed(solid(rng), centre, (length, length * rng.uniform(0.12, 0.4)), angle)
        canvas.paint(Layer(surface, motion @ turn, [limb], None, gain, defocus))


def _strength(pace: float, radius: float, rng: np.random.Generator) -> float:
    """For `random_homography`: the turn and the zoom move a body's rim about as fast as its middle, at most."""
    return min(5 * pace / radius, 1.6) * rng.random() ** 1.5


def _defocus(rng: np.random.Generator) -> float:
    return log_uniform(rng, 0.7, 4) if rng.random() < 0.1 else 0


def _shadow(radius: float, rng: np.random.Generator) -> Shadow:
    return Shadow(heading(rng) * radius * rng.uniform(0, 0.6), log_uniform(rng, 3, 50), rng.uniform(0.15, 0.7))
