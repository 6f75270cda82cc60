"""Scenes with depth, seen from a camera that travels: the ground, walls, and things that stand or drive on it.

The world has x to the right, y downward and z ahead, in units of the camera's height above the ground.
"""

from typing import NamedTuple

import cv2
import numpy as np

from tacitflow.datasets.synthetic.hard.canvas import Canvas, Layer, Surface, moved
from tacitflow.datasets.synthetic.hard.shapes import SQUARE, any_outline, bend, placed, solid
from tacitflow.datasets.synthetic.hard.surfaces import Surfaces, log_uniform

NEAREST, FARTHEST = 1.6, 60.0  # depths
MOST_AHEAD = 1.0  # that the camera travels, so that nothing gets behind it
GROUND = np.array([0, 1.0, 0])  # as a plane
MOTORWAYS = 0.2  # their share


class Camera(NamedTuple):
    lens: np.ndarray  # 3 x 3, from the world to frame 1
    turn: np.ndarray  # 3 x 3
    step: np.ndarray

    def motion(self, plane: np.ndarray, own_step: np.ndarray | float = 0) -> np.ndarray:
        """The homography of the points p for which `plane` @ p is 1."""
        return self.lens @ self.turn @ (np.eye(3) + np.outer(own_step - self.step, plane)) @ np.linalg.inv(self.lens)

    def seen(self, points: np.ndarray) -> np.ndarray:
        return moved(self.lens, points[:, :2] / points[:, 2:])


def travel(size: np.ndarray, surfaces: Surfaces, rng: np.random.Generator) -> Canvas:
    canvas, camera = Canvas(size, shutter=rng.uniform(0.03, 0.3) if rng.random() < 0.2 else 0), _camera(size, rng)
    canvas.paint(Layer(surfaces.any(faint=0.4), camera.motion(np.array([0, 0, 1 / FARTHEST]))))
    is_motorway = rng.random() < MOTORWAYS
    (_motorway if is_motorway else _street)(canvas, camera, surfaces, rng)
    for side in (-1, 1):
        if rng.random() < 0.55:
            x, top, end = side * log_uniform(rng, 1.5, 8), 1 - log_uniform(rng, 0.7, 8), log_uniform(rng, 8, FARTHEST)
            wall = camera.seen(np.array([[x, 1, NEAREST], [x, 1, end], [x, top, end], [x, top, NEAREST]]))
            field = bend(size, 10 * np.linalg.norm(camera.step), rng) if rng.random() < 0.3 else None
            canvas.paint(Layer(surfaces.any(), camera.motion(np.array([1 / x, 0, 0])), [wall], field))
    for depth in sorted((log_uniform(rng, 3, 30) for _ in range(rng.integers(8))), reverse=True):
        canvas.paint(_thing(depth, size, camera, surfaces, rng))
    if is_motorway and rng.random() < 0.5:  # the bonnet of the camera's own car
        bonnet = placed(solid(rng), size * (0.5, 1), (size[0], size[1] * rng.uniform(0.04, 0.2)))
        canvas.paint(Layer(surfaces.any(), np.eye(3), [bonnet]))
    return canvas


def _street(canvas: Canvas, camera: Camera, surfaces: Surfaces, rng: np.random.Generator) -> None:
    canvas.paint(_road(camera, surfaces.any(faint=0.6, faintest=0.015), rng))
    for _ in range(rng.integers(4)):  # markings and kerbs, along which no motion shows
        left, width, dash = rng.normal(0, 2), log_uniform(rng, 0.04, 0.8), log_uniform(rng, 0.6, 30)
        canvas.paint(_line(camera, surfaces.any(faint=0.9), left, width, dash, rng))


def _motorway(canvas: Canvas, camera: Camera, surfaces: Surfaces, rng: np.random.Generator) -> None:
    """At speed, the road's grain is smeared, and a codec freezes what is left. Only the markings show its motion."""
    road = surfaces.any(faint=1)
    road = road._replace(colours=road.colours * rng.uniform(0.25, 0.6))
    canvas.paint(_road(camera, road, rng)._replace(defocus=rng.uniform(1.5, 5), frozen=True))
    lane, paint = rng.uniform(1.2, 3), surfaces.plain(rng.uniform(0.5, 1))
    for left in lane * (np.arange(-3, 3) + rng.random()):
        dash = log_uniform(rng, 1, 3) if rng.random() < 0.75 else FARTHEST
        canvas.paint(_line(camera, paint, left, log_uniform(rng, 0.05, 0.16), dash, rng))


def _road(camera: Camera, surface: Surface, rng: np.random.Generator) -> Layer:
    """Its picture is stretched along x, as the ground looks at a low angle."""
    flat = surface._replace(placement=surface.placement @ np.diag([rng.uniform(0.3, 1), 1, 1]))
    return Layer(flat, camera.motion(GROUND), [camera.seen(_on_ground(-40, 40))])


def _line(camera: Camera, surface: Surface, left: float, width: float, dash: float, rng: np.random.Generator) -> Layer:
    starts = np.arange(NEAREST + rng.uniform(0, 2), 30, 2.5 * dash)
    dashes = [camera.seen(_on_ground(left, left + width, start, start + dash)) for start in starts]
    return Layer(surface, camera.motion(GROUND), dashes)


def _camera(size: np.ndarray, rng: np.random.Generator) -> Camera:
    """The view is a part of a wider frame, so it may lie far from the focus of expansion."""
    focal, roll = size.max() * rng.uniform(1.2, 2), rng.uniform(0, 7) if rng.random() < 0.15 else rng.normal(0, 0.03)
    focus = np.array([rng.uniform(-0.5, 0.5) * focal, rng.uniform(-0.45, 0.1) * size[1]])
    lens = np.array([[focal, 0, focus[0]], [0, focal, focus[1]], [0, 0, 1]])
    cos, sin = np.cos(roll), np.sin(roll)
    lens = np.array([[cos, -sin, size[0] / 2], [sin, cos, size[1] / 2], [0, 0, 1]]) @ lens
    pace = MOST_AHEAD * (rng.uniform(0.15, 1) if rng.random() < 0.8 else log_uniform(rng, 0.02, 0.2))
    sideways = rng.normal(0, (0.04, 0.015)) if rng.random() < 0.75 else rng.normal(0, (0.3, 0.1))
    step = pace * np.array([*sideways, rng.choice([1, -0.7, 0.1], p=[0.75, 0.15, 0.1])])
    return Camera(lens, cv2.Rodrigues(rng.normal(0, (0.01, 0.05, 0.01)) * rng.random() ** 2)[0], step)


def _on_ground(left: float, right: float, near: float = NEAREST, far: float = FARTHEST) -> np.ndarray:
    return np.array([[left, 1, near], [right, 1, near], [right, 1, far], [left, 1, far]])


def _thing(depth: float, size: np.ndarray, camera: Camera, surfaces: Surfaces, rng: np.random.Generator) -> Layer:
    """A pole, a bush, a tree or a vehicle, on a plane that may be turned away from the camera."""
    x = depth * moved(np.linalg.inv(camera.lens), rng.uniform(0, 1, (1, 2)) * size)[0, 0]
    kind, own_step = rng.random(), np.zeros(3)
    if kind < 0.25:
        shape = [placed(SQUARE, np.array([0, -1]), (log_uniform(rng, 0.02, 0.2), 2))]
    elif kind < 0.45:
        shape = [polygon / 100 for polygon in any_outline(np.array([0, -100 * rng.random()]), 100, rng)]
    else:
        half_height = rng.uniform(0.3, 0.8)
        shape = [placed(solid(rng), np.array([0, 1 - 0.8 * half_height]), (rng.uniform(0.4, 1.2), half_height))]
        if kind < 0.7:
            own_step = np.array([rng.normal(0, 0.4) * rng.random(), 0, camera.step[2] * rng.uniform(-0.5, 1.3)])
    slant = np.clip(rng.normal(0, 0.5), -0.7, 0.7) * min(1, depth / (abs(x) + depth) * depth / 6)
    points = [np.column_stack([x + each[:, 0], each[:, 1], depth + slant * each[:, 0]]) for each in shape]
    motion = camera.motion(np.array([-slant, 0, 1]) / (depth - slant * x), own_step)
    field = bend(np.full(2, 100.0), 30 * np.linalg.norm(camera.step) / depth, rng) if rng.random() < 0.4 else None
    return Layer(surfaces.any(), motion, list(map(camera.seen, points)), field, np.exp(rng.normal(0, 0.04)))
