"""Random motions of the plane that can be undone exactly."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

Wave = tuple[float, float, float]  # amplitude, frequency and phase


class Crease(NamedTuple):
    """What a road or a wall adds as the camera travels: nothing up to a line, and a plane's parallax beyond it."""

    focus: np.ndarray  # of the expansion, on the line
    angle: float  # of the line
    forward: float  # 1/px
    sideways: float

    def move(self, points: Tensor, sign: int = 1) -> Tensor:
        """With a `sign` of -1, it undoes itself."""
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        focus, along, across = points.new_tensor(np.array([self.focus, [cos, sin], [-sin, cos]])).view(3, 1, 2, 1, 1)
        points = points - focus
        depth = sign * (points * across).sum(1, keepdim=True).relu()
        return focus + (points + self.sideways * depth * along) / (1 - self.forward * depth).clamp(min=0.1)


class Ripple(NamedTuple):
    """A wave of shear. Several at different angles make eddies that keep areas, as a fluid's do."""

    wave: Wave
    angle: float

    def move(self, points: Tensor, sign: int = 1) -> Tensor:
        """With a `sign` of -1, it undoes itself."""
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        along, across = points.new_tensor([[cos, sin], [-sin, cos]]).view(2, 1, 2, 1, 1)
        return points + sign * along * _swing(self.wave, (points * across).sum(1, keepdim=True))


class Motion(NamedTuple):
    """Bends, then a homography, then a wave along x and one along y. It works on N x 2 x H x W points."""

    homography: np.ndarray
    waves: tuple[Wave, Wave] | None = None
    bends: tuple[Crease | Ripple, ...] = ()

    def move(self, points: Tensor) -> Tensor:
        for bend in self.bends:
            points = bend.move(points)
        points = mapped(self.homography, points)
        if not self.waves:
            return points
        x = points[:, :1] + _swing(self.waves[0], points[:, 1:])
        return torch.cat([x, points[:, 1:] + _swing(self.waves[1], x)], dim=1)

    def undo(self, points: Tensor) -> Tensor:
        if self.waves:
            y = points[:, 1:] - _swing(self.waves[1], points[:, :1])
            points = torch.cat([points[:, :1] - _swing(self.waves[0], y), y], dim=1)
        points = mapped(np.linalg.inv(self.homography), points)
        for bend in reversed(self.bends):
            points = bend.move(points, -1)
        return points


def _swing(wave: Wave, across: Tensor) -> Tensor:
    amplitude, frequency, phase = wave
    return amplitude * (frequency * across + phase).sin()


def random_crease(size: np.ndarray, strength: float, rng: np.random.Generator) -> Crease:
    """In a frame of that (width, height). At strength 1, its far side grows by up to a third."""
    angle = np.pi / 2 * rng.integers(4) + rng.normal(0, 0.3)
    forward, sideways = strength * rng.uniform(-1, 1, 2) * (0.6 / size.max(), 0.3 * rng.random())
    return Crease(rng.uniform(0.2, 0.8, 2) * size, angle, forward, sideways)


def random_camera(size: np.ndarray, shift: float, speed: float, rng: np.random.Generator) -> Motion:
    """In a frame of that (width, height), whose middle moves by about `shift` px. `speed` scales all else."""
    strength = speed * 1.4 * rng.random() ** 2
    waves = random_waves(size.max(), 0.2 * speed**0.5 * rng.random() ** 3, rng)
    creases = tuple(random_crease(size, speed * rng.random(), rng) for _ in range(rng.choice([0, 0, 1, 2])))
    return Motion(random_homography(size / 2, shift, strength, size.max(), rng), waves, creases)


def random_travel(size: np.ndarray, shift: float, rng: np.random.Generator) -> Motion:
    """Part of the view from a fast vehicle: the ground, or less often a wall, stretches and shears by up to half."""
    angle = np.pi / 2 * rng.integers(4) * (rng.random() < 0.4) + rng.normal(0, 0.15)
    along, across = rng.uniform(-0.8, 0.8) * size.max(), rng.uniform(0, 0.6) * size.min()
    focus = (placement(np.zeros(2), size / 2, angle=angle) @ [along, -across, 1])[:2]
    crease = Crease(focus, angle, rng.uniform(0.05, 0.28) / (across + size.max() / 2), rng.normal(0, 0.08))
    middle = crease.move(torch.from_numpy(size / 2).view(1, 2, 1, 1)).flatten().numpy()
    back = placement(middle, size / 2, zoom=rng.uniform(1, 1.15))
    return Motion(random_homography(size / 2, shift, 0.3, size.max(), rng) @ back, bends=(crease,))


def random_eddies(size: np.ndarray, rng: np.random.Generator) -> Motion:
    """A slow drift, and ripples of about the frame's size."""
    bend, span = 0.2 * rng.uniform(0.2, 1) ** 2, size.max() * rng.uniform(0.4, 1)
    ripples = (Ripple(wave, rng.uniform(0, 7)) for _ in range(3) for wave in random_waves(span, bend, rng))
    return Motion(random_homography(size / 2, 10 * rng.random() ** 2, 0.1, size.max(), rng), bends=tuple(ripples))


def random_waves(span: float, bend: float, rng: np.random.Generator) -> tuple[Wave, Wave]:
    """Waves of about `span` px, whose slope is at most `bend`."""
    one, two = ((bend * rng.random() * n / 6, 2 * np.pi / n, rng.uniform(0, 7)) for n in span * rng.uniform(0.3, 2, 2))
    return one, two


def random_homography(
    centre: np.ndarray, shift: float, strength: float, span: float, rng: np.random.Generator
) -> np.ndarray:
    """It moves `centre` by `shift` px. At strength 1 it stretches a square of `span` px by up to about a third."""
    heading = rng.uniform(0, 2 * np.pi)
    zoom, turn, shear, tilt = strength * rng.uniform(-1, 1, 4) * (0.2, 0.15, 0.15, 0.35) * (rng.random(4) < 0.75)
    about = placement(np.zeros(2), np.zeros(2), np.exp(zoom), turn)
    about[:2, :2] += shear * rng.uniform(-1, 1, (2, 2))
    about[2, :2] = tilt * rng.uniform(-1, 1, 2) / span
    there = centre + shift * np.array([np.cos(heading), np.sin(heading)])
    return placement(np.zeros(2), there) @ about @ placement(centre, np.zeros(2))


def placement(start: np.ndarray, end: np.ndarray, zoom: float = 1, angle: float = 0) -> np.ndarray:
    """The 3 x 3 similarity that takes the point `start` to `end`."""
    linear = zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return np.vstack([np.column_stack([linear, end - linear @ start]), [0, 0, 1]])


def mapped(homography: np.ndarray, points: Tensor) -> Tensor:
    """A 3 x 3 map, or N of them, on N (or 1) x 2 x H x W points. Points beyond its horizon are sent far away.

    It is not a matrix product, which may run in reduced precision.
    """
    of_x, of_y, offset = points.new_tensor(homography).reshape(-1, 3, 3, 1, 1).unbind(2)
    result = torch.addcmul(torch.addcmul(offset, of_x, points[:, :1]), of_y, points[:, 1:])
    return result[:, :2] / result[:, 2:].clamp(min=0.1)
