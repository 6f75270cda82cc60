"""Layers of known motion from which a new pair is composed: a background, and cut-outs to paste over it.

Each is drawn on the host. Once they are `uploaded`, N of them paint themselves at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tacitflow.augment.draws import Value
from tacitflow.augment.motions import (
    Affine,
    Maps,
    Motion,
    moved,
    moved_on_host,
    placement,
    random_homography,
    random_waves,
)
from tacitflow.augment.outlines import outline
from tacitflow.ops.constants import constant
from tacitflow.ops.image.warp import sample

RADII = (-2.2, -0.1)  # the logarithm of a cut-out's, over the view's shorter side
SMALL_RADII = (-3.0, -1.4)
SMALLEST_LIMB = 4  # px of radius
WIDEST_SHADOW = 21  # px, of its soft edge
_ANGLES = np.linspace(0, 2 * np.pi, 16)
_RIM = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])


class Layer(NamedTuple):
    """Along the first axis: frame 1 and the forward flow, then frame 2 and the backward flow."""

    frames: Tensor  # 2 x N x 3 x H x W
    flows: Tensor  # 2 x N x 2 x H x W
    known: Tensor  # 2 x N x 1 x H x W


class Background(NamedTuple):
    """A part of the source."""

    to_source: Affine
    from_source: Affine
    fog: Value  # the share of the mean colour, as in sky or snow

    @classmethod
    def draw(cls, size: np.ndarray, source_size: np.ndarray, rng: np.random.Generator) -> "Background":
        """The sizes are (width, height)."""
        angle = rng.normal(0, 0.15) * (rng.random() < 0.6) + rng.integers(4) * np.pi / 2 * (rng.random() < 0.3)
        middle = rng.uniform(0.3, 0.7, 2) * (source_size - 1)
        to_source = placement(size / 2, middle, np.exp(rng.uniform(-0.6, 0.3)), angle)
        fog = 1 - np.exp(rng.uniform(-3, 0)) if rng.random() < 0.2 else 0
        return cls(Affine.of(to_source), Affine.of(np.linalg.inv(to_source)), fog)

    def paint(self, sources: Tensor, grid: Tensor, camera: tuple[Maps, Maps]) -> Layer:
        """Under a further motion of the camera. The sources are 2 x N x 6 x H x W, with the parts of a `Layer`."""
        before = moved(camera[1], grid)
        points = self.to_source(torch.stack([grid.expand_as(before), before]))
        within, folded = _in_mirrors(points, sources)
        frames, flow, known = _sample_both(sources, within).split((3, 2, 1), dim=2)
        places = self.from_source(points.addcmul_(folded.sign_(), flow, value=-1))
        frames = frames.lerp(frames.mean(dim=(0, 3, 4), keepdim=True), self.fog)
        return Layer(frames, torch.stack([moved(camera[0], places[0]), places[1]]).sub_(grid), (known > 0.99).to(known))


class Sprite(NamedTuple):
    """How a square of the first frame is recoloured, placed and blended in."""

    side: Value
    to_frame: Affine
    mixing: Value  # 3 x 3, of the frame's colours about their mean
    tint: Value
    from_view: Affine
    strength: Value  # times its opacity
    shadow: Value  # the side of the box that softens a shadow or mist, which has no say in the flow; else 0
    mist: Value  # whether a shadow has the sprite's mean colour, and not black

    def cut(self, frames: Tensor, means: Tensor, places: Tensor, outlines: Tensor) -> Tensor:
        """Its colours and opacity at the places in its square, from N frames and N x 1 x h x w bytes of outline."""
        texture = sample(frames, _in_mirrors(self.to_frame(places), frames)[0]).sub_(means)
        colours = torch.baddbmm(self.tint[..., 0], self.mixing.view(-1, 3, 3), texture.flatten(2)).clamp_(0, 1)
        return torch.cat([colours.view_as(texture), outlines.to(colours) / 255], dim=1)

    def paint(self, squares: Tensor, grid: Tensor, motion: tuple[Maps, Maps]) -> tuple[Tensor, Tensor]:
        """In both views: the colours and opacity that `cut` gave, and the flow."""
        before = moved(motion[1], grid)
        points = self.from_view(torch.stack([grid.expand_as(before), before]))
        pasted = sample(squares, points.permute(1, 2, 0, 3, 4).flatten(2, 3)).unflatten(2, (2, -1))
        return pasted.permute(2, 0, 1, 3, 4), torch.stack([moved(motion[0], grid), before]).sub_(grid)


class Piece(NamedTuple):
    """All that it takes to paste a cut-out."""

    box: np.ndarray  # the (x, y) at which the part of the views that it touches starts and ends
    outline: np.ndarray
    motion: Motion
    sprite: Sprite


class Cutout(NamedTuple):
    """A recoloured cut-out of the first frame."""

    centre: np.ndarray
    radius: float
    motion: Motion
    mixing: np.ndarray
    tint: np.ndarray

    @classmethod
    def draw(cls, size: np.ndarray, camera: Motion, shift: float, speed: float, rng: np.random.Generator) -> "Cutout":
        centre, radius = rng.uniform(-0.05, 1.05, 2) * size, size.min() * np.exp(rng.uniform(*RADII))
        strength = 1.5 * speed * rng.random() ** 2
        own = random_homography(centre, shift * rng.uniform(0.05, 1) ** 2, strength, max(4 * radius, size.max()), rng)
        waves = random_waves(3 * radius, 0.3 * speed**0.5 * rng.random() ** 2, rng) if rng.random() < 0.5 else ()
        motion = Motion(own if rng.random() < 0.2 else camera.homography @ own, waves)
        mixing = rng.choice([-1, 1]) * np.exp(rng.uniform(-1.6, 0.5)) * np.eye(3)[rng.permutation(3)]
        return cls(centre, radius, motion, mixing, rng.uniform(0.05, 0.9) * rng.normal(1, 0.18, 3))

    @classmethod
    def small(cls, size: np.ndarray, camera: Motion, rng: np.random.Generator) -> "Cutout":
        """One that moves against the background by anything from a pixel to three times its own width."""
        drawn, radius = cls.draw(size, camera, 0, 0, rng), size.min() * np.exp(rng.uniform(*SMALL_RADII))
        reach = radius * rng.uniform(1.5, 6) if rng.random() < 0.4 else np.exp(rng.uniform(0, 2.7))
        own = random_homography(drawn.centre, min(reach, size.min() / 2), 0.5 * rng.random() ** 2, size.max(), rng)
        return drawn._replace(radius=max(radius, SMALLEST_LIMB), motion=Motion(camera.homography @ own))

    def limb(self, speed: float, rng: np.random.Generator) -> "Cutout":
        """A similar cut-out, hinged to this one."""
        joint = self.centre + self.radius * rng.normal(0, 0.35, 2)
        hinge = placement(joint, joint, angle=speed * rng.normal(0, 0.2))
        radius, tint = max(self.radius * rng.uniform(0.4, 1), SMALLEST_LIMB), self.tint * rng.normal(1, 0.12)
        motion = self.motion._replace(homography=self.motion.homography @ hinge)
        return Cutout(joint + radius * rng.normal(0, 0.5, 2), radius, motion, self.mixing, tint)

    def piece(
        self, size: np.ndarray, source_size: np.ndarray, shutter: float, rng: np.random.Generator
    ) -> Piece | None:
        """With a random texture, outline and opacity; None if it lies outside both views."""
        rim = self.centre[:, None] + (1.45 * self.radius + 3) * _RIM
        later = moved_on_host(self.motion, rim)
        both, streak = np.hstack([rim, later]), shutter * np.abs(later - rim).max() / 2
        box = np.clip([both.min(1) - streak, both.max(1) + streak], 0, size).astype(int)
        if (box[1] - box[0]).min() <= 1:
            return None
        side, corner = _side(self.radius), rng.uniform(0, source_size)
        to_frame = Affine.of(placement(np.zeros(2), corner, np.exp(rng.uniform(-0.8, 0.3)), rng.uniform(0, 7)))
        shape = outline(side, rng)
        angle = rng.uniform(0, 7) if rng.random() < 0.7 else np.pi / 2 * rng.integers(4)
        from_view = Affine.of(placement(self.centre, np.full(2, side / 2), angle=angle))
        if (kind := rng.random()) < 0.1:
            mist, strength, shadow = rng.random() < 0.5, rng.uniform(0.15, 0.5), int(rng.choice([3, 9, WIDEST_SHADOW]))
        else:
            mist, strength, shadow = False, rng.uniform(0.6, 1) if kind > 0.85 else 1, 0  # gloss or glass
        sprite = Sprite(side, to_frame, self.mixing, self.tint, from_view, strength, shadow, mist)
        return Piece(box, shape, self.motion, sprite)


def largest_side(size: Sequence[int]) -> int:
    """Of a sprite in a view of that size."""
    return _side(max(min(size) * np.exp(RADII[1]), SMALLEST_LIMB))


def _side(radius: float) -> int:
    return int(2 * radius) + 4


def _in_mirrors(points: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
    """Where points lie in an image that is repeated in mirrors; and values above 0 along the axes that are mirrored."""
    width, height = image.shape[-1] - 1, image.shape[-2] - 1
    ends, periods = constant(((width, height), (2 * width, 2 * height)), points)[..., None, None]
    folded = torch.addcmul(points, (points / periods).floor_(), periods, value=-1).sub_(ends)
    return ends - folded.abs(), folded


def _sample_both(images: Tensor, points: Tensor) -> Tensor:
    return sample(images.flatten(0, 1), points.flatten(0, 1)).unflatten(0, (2, -1))
