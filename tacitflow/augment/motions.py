"""Random motions of the plane that can be undone exactly.

Once it is `uploaded`, a map works on points (x, y) of the shape ... x N x 2 x H x W.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tacitflow.augment.draws import Value


class Affine(NamedTuple):
    """It is not a matrix product, which may run in reduced precision."""

    of_x: Value
    of_y: Value
    offset: Value

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Affine":
        """From 3 x 3."""
        return cls(*matrix[:2].T)

    def __call__(self, points: Tensor) -> Tensor:
        x, y = points.split(1, dim=-3)
        return torch.addcmul(self.offset, self.of_x, x).addcmul_(self.of_y, y)


class Homography(NamedTuple):
    """Points beyond its horizon are sent far away."""

    place: Affine
    depth: Affine

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Homography":
        return cls(Affine.of(matrix), Affine(*matrix[2]))

    def __call__(self, points: Tensor) -> Tensor:
        return self.place(points).div_(self.depth(points).clamp_(min=0.1))


class Crease(NamedTuple):
    """What a road or a wall adds as the camera travels: nothing up to a line, and a plane's parallax beyond it."""

    focus: Value  # of the expansion, on the line
    beyond: Affine  # px from the line
    forward: Value  # 1/px
    sideways: Value  # a vector along the line

    @classmethod
    def of(cls, focus: np.ndarray, angle: float, forward: float, sideways: float) -> "Crease":
        along, across = _axes(angle)
        return cls(focus, Affine(across[0], across[1], -across @ focus), forward, sideways * along)

    def undone(self) -> "Crease":
        return self._replace(forward=-self.forward, sideways=-self.sideways)

    def __call__(self, points: Tensor) -> Tensor:
        depth = self.beyond(points).relu_()
        sheared = (points - self.focus).addcmul_(self.sideways, depth)
        return torch.addcdiv(self.focus, sheared, (1 - self.forward * depth).clamp_(min=0.1))


class Ripple(NamedTuple):
    """A wave of shear. Several at different angles make eddies that keep areas, as a fluid's do."""

    amplitude: Value  # a vector, at right angles to the way in which the phase grows
    phase: Affine

    @classmethod
    def of(cls, wave: np.ndarray, along: np.ndarray, across: np.ndarray) -> "Ripple":
        amplitude, frequency, phase = wave
        return cls(amplitude * along, Affine(frequency * across[0], frequency * across[1], phase))

    def undone(self) -> "Ripple":
        return self._replace(amplitude=-self.amplitude)

    def __call__(self, points: Tensor) -> Tensor:
        return torch.addcmul(points, self.amplitude, self.phase(points).sin_())


Maps = tuple[Homography | Crease | Ripple, ...]  # one after the other

NO_CREASE, NO_RIPPLE = Crease(np.zeros(2), Affine(0, 0, 0), 0, np.zeros(2)), Ripple(np.zeros(2), Affine(0, 0, 0))
MOST_CREASES, WAVES, EDDIES, TURBULENT_EDDIES = 2, 2, 6, 20


class Motion(NamedTuple):
    """Creases or eddies, then a homography, then a wave along x and one along y."""

    homography: np.ndarray
    waves: tuple[Ripple, ...] = ()
    creases: tuple[Crease, ...] = ()
    eddies: tuple[Ripple, ...] = ()

    def maps(self) -> tuple[Maps, Maps]:
        """Those that make it, and those that undo it."""
        bends: tuple[Crease | Ripple, ...] = (*self.creases, *self.eddies)
        waves_undone, bends_undone = ([each.undone() for each in reversed(part)] for part in (self.waves, bends))
        there, back = Homography.of(self.homography), Homography.of(np.linalg.inv(self.homography))
        return (*bends, there, *self.waves), (*waves_undone, back, *bends_undone)

    def padded(self, creases: int = 0, eddies: int = 0) -> "Motion":
        """The same motion in a fixed number of maps, of which the added ones do nothing."""
        return Motion(
            self.homography,
            self.waves or (NO_RIPPLE,) * WAVES,
            self.creases + (NO_CREASE,) * (creases - len(self.creases)),
            self.eddies + (NO_RIPPLE,) * (eddies - len(self.eddies)),
        )


def moved(maps: Maps, points: Tensor) -> Tensor:
    for each in maps:
        points = each(points)
    return points


def moved_on_host(motion: Motion, points: np.ndarray) -> np.ndarray:
    """A few points, 2 x n, under a motion without creases or eddies."""
    points = motion.homography[:, :2] @ points + motion.homography[:, 2:]
    points = points[:2] / np.maximum(points[2], 0.1)
    for amplitude, (of_x, of_y, offset) in motion.waves:
        points = points + amplitude[:, None] * np.sin(of_x * points[0] + of_y * points[1] + offset)
    return points


def _axes(angle: float) -> tuple[np.ndarray, np.ndarray]:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([cos, sin]), np.array([-sin, cos])


def random_crease(size: np.ndarray, strength: float, rng: np.random.Generator) -> Crease:
    """In a frame of that (width, height). At strength 1, its far side grows by up to a third."""
    angle = np.pi / 2 * rng.integers(4) + rng.normal(0, 0.3)
    forward, sideways = strength * rng.uniform(-1, 1, 2) * (0.6 / size.max(), 0.3 * rng.random())
    return Crease.of(rng.uniform(0.2, 0.8, 2) * size, angle, forward, sideways)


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
    forward = rng.uniform(0.05, 0.28) / (across + size.max() / 2)
    crease = Crease.of(focus, angle, forward, rng.normal(0, 0.08))
    middle = focus + (size / 2 - focus + crease.sideways * across) / (1 - forward * across)  # where the crease puts it
    back = placement(middle, size / 2, zoom=rng.uniform(1, 1.15))
    return Motion(random_homography(size / 2, shift, 0.3, size.max(), rng) @ back, creases=(crease,))


def random_eddies(size: np.ndarray, rng: np.random.Generator) -> Motion:
    """A slow drift, and ripples of about the frame's size."""
    bend, span = 0.2 * rng.uniform(0.2, 1) ** 2, size.max() * rng.uniform(0.4, 1)
    waves = (wave for _ in range(EDDIES // 2) for wave in _two_waves(span, bend, rng))
    ripples = (Ripple.of(wave, *_axes(rng.uniform(0, 7))) for wave in waves)
    return Motion(random_homography(size / 2, 10 * rng.random() ** 2, 0.1, size.max(), rng), eddies=tuple(ripples))


def random_turbulence(size: np.ndarray, rng: np.random.Generator) -> Motion:
    """A slow drift, and ripples of many lengths, from the frame's size down to as little as 12 px."""
    shortest, slope = np.exp(rng.uniform(2.5, 5)), 0.1 * rng.uniform(0.3, 1) ** 2
    lengths = np.geomspace(shortest, 1.5 * size.max(), TURBULENT_EDDIES)
    slopes = slope * rng.uniform(0.3, 1, len(lengths)) * np.minimum(60 / lengths, 1) ** 0.5
    waves = np.stack([slopes * lengths / 6, 2 * np.pi / lengths, rng.uniform(0, 7, len(lengths))], axis=1)
    ripples = tuple(Ripple.of(wave, *_axes(rng.uniform(0, 7))) for wave in waves)
    return Motion(random_homography(size / 2, 12 * rng.random() ** 3, 0.1, size.max(), rng), eddies=ripples)


def random_waves(span: float, bend: float, rng: np.random.Generator) -> tuple[Ripple, Ripple]:
    """One along x and one along y, of about `span` px, whose slope is at most `bend`."""
    (one, two), (x, y) = _two_waves(span, bend, rng), np.eye(2)
    return Ripple.of(one, x, y), Ripple.of(two, y, x)


def _two_waves(span: float, bend: float, rng: np.random.Generator) -> np.ndarray:
    """The amplitude, frequency and phase of each."""
    lengths = span * rng.uniform(0.3, 2, 2)
    return np.array([(bend * rng.random() * n / 6, 2 * np.pi / n, rng.uniform(0, 7)) for n in lengths])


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
    cos, sin, (x, y) = zoom * np.cos(angle), zoom * np.sin(angle), start
    return np.array([[cos, -sin, end[0] - cos * x + sin * y], [sin, cos, end[1] - sin * x - cos * y], [0, 0, 1]])
