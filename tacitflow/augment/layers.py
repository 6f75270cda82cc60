"""Layers of known motion from which a new pair is composed: a background, and cut-outs to paste over it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tacitflow.augment.motions import Motion, mapped, placement, random_homography, random_waves
from tacitflow.augment.outlines import outline
from tacitflow.ops.image.warp import pixel_grid, sample, warp


class Layer(NamedTuple):
    """Along the first axis: frame 1 and the forward flow, then frame 2 and the backward flow."""

    frames: Tensor  # 2 x 3 x H x W
    flows: Tensor  # 2 x 2 x H x W
    known: Tensor  # 2 x 1 x H x W


def background(source: Tensor, grid: Tensor, camera: Motion, rng: np.random.Generator) -> Layer:
    """A random part of the source, which is 2 x 6 x H x W as in `Layer`, under a further motion of the camera."""
    extent, middle = np.array(source.shape[:1:-1]) - 1.0, np.array(grid.shape[:1:-1]) / 2
    angle = rng.normal(0, 0.15) * (rng.random() < 0.6) + rng.integers(4) * np.pi / 2 * (rng.random() < 0.3)
    to_source = placement(middle, rng.uniform(0.3, 0.7, 2) * extent, np.exp(rng.uniform(-0.6, 0.3)), angle)
    points = mapped(to_source, torch.cat([grid, camera.undo(grid)]))
    found, mirrored = _in_mirrors(source, points)
    frames, flow, known = found.split((3, 2, 1), dim=1)
    places = mapped(np.linalg.inv(to_source), points + mirrored * flow)
    if rng.random() < 0.2:  # sky, snow or fog
        frames = frames.lerp(frames.mean(dim=(0, 2, 3), keepdim=True), 1 - np.exp(rng.uniform(-3, 0)))
    return Layer(frames, torch.cat([camera.move(places[:1]), places[1:]]) - grid, (known > 0.99).to(known.dtype))


class Cutout(NamedTuple):
    """A recoloured cut-out of the first frame."""

    centre: np.ndarray
    radius: float
    motion: Motion
    mixing: np.ndarray  # 3 x 3, of the frame's colours about their mean
    tint: np.ndarray

    @classmethod
    def draw(cls, size: np.ndarray, camera: Motion, shift: float, speed: float, rng: np.random.Generator) -> "Cutout":
        centre, radius = rng.uniform(-0.05, 1.05, 2) * size, size.min() * np.exp(rng.uniform(-2.2, -0.1))
        strength = 1.5 * speed * rng.random() ** 2
        own = random_homography(centre, shift * rng.uniform(0.05, 1) ** 2, strength, max(4 * radius, size.max()), rng)
        waves = random_waves(3 * radius, 0.3 * speed**0.5 * rng.random() ** 2, rng) if rng.random() < 0.5 else None
        motion = Motion(own if rng.random() < 0.2 else camera.homography @ own, waves)
        mixing = rng.choice([-1, 1]) * np.exp(rng.uniform(-1.6, 0.5)) * np.eye(3)[rng.permutation(3)]
        return cls(centre, radius, motion, mixing, rng.uniform(0.05, 0.9) * rng.normal(1, 0.18, 3))

    def limb(self, speed: float, rng: np.random.Generator) -> "Cutout":
        """A similar cut-out, hinged to this one."""
        joint = self.centre + self.radius * rng.normal(0, 0.35, 2)
        hinge = placement(joint, joint, angle=speed * rng.normal(0, 0.2))
        radius, tint = max(self.radius * rng.uniform(0.4, 1), 4), self.tint * rng.normal(1, 0.12)
        motion = self.motion._replace(homography=self.motion.homography @ hinge)
        return Cutout(joint + radius * rng.normal(0, 0.5, 2), radius, motion, self.mixing, tint)

    def box(self, size: np.ndarray, shutter: float) -> tuple[slice, ...] | None:
        """The part of the views that it touches, as an index."""
        angles = np.linspace(0, 2 * np.pi, 16)
        rim = self.centre[:, None] + (1.45 * self.radius + 3) * np.stack([np.cos(angles), np.sin(angles)])
        moved = self.motion.move(torch.from_numpy(rim)[None, ..., None])[0, ..., 0].numpy()
        both, streak = np.hstack([rim, moved]), shutter * np.abs(moved - rim).max() / 2
        (left, top), (right, bottom) = np.clip([both.min(1) - streak, both.max(1) + streak], 0, size).astype(int)
        return np.s_[:, :, top:bottom, left:right] if min(right - left, bottom - top) > 1 else None

    def paint(
        self, frame: Tensor, grid: Tensor, shutter: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """In both views: its colours, its opacity, and its flow."""
        side, extent = int(2 * self.radius) + 4, np.array(frame.shape[:1:-1])
        to_frame = placement(np.zeros(2), rng.uniform(0, extent), np.exp(rng.uniform(-0.8, 0.3)), rng.uniform(0, 7))
        texture = _in_mirrors(frame, mapped(to_frame, pixel_grid(frame.new_empty(side, side))))[0]
        texture = torch.einsum("ij,njhw->nihw", frame.new_tensor(self.mixing), texture - frame.mean((2, 3), True))
        colours = (texture + frame.new_tensor(self.tint).view(1, 3, 1, 1)).clamp(0, 1)
        sprite = torch.cat([colours, frame.new_tensor(outline(side, rng))[None, None]], dim=1)

        angle = rng.uniform(0, 7) if rng.random() < 0.7 else np.pi / 2 * rng.integers(4)
        to_sprite, before = placement(self.centre, np.full(2, side / 2), angle=angle), self.motion.undo(grid)
        pasted = sample(sprite.expand(2, -1, -1, -1), mapped(to_sprite, torch.cat([grid, before]))).contiguous()
        flows = torch.cat([self.motion.move(grid), before]) - grid
        pasted = motion_blur(pasted, shutter * flows) if shutter else pasted
        return pasted[:, :3], pasted[:, 3:], flows


def _in_mirrors(image: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """The image, repeated in mirrors, at the points; and -1 along each axis on which it is mirrored there, else 1."""
    ends = points.new_tensor(image.shape[:1:-1]).view(1, 2, 1, 1) - 1
    folded = points % (2 * ends) - ends
    return sample(image, ends - folded.abs()), -folded.sign()


def motion_blur(image: Tensor, streak: Tensor) -> Tensor:
    """Motion blur, along the way that each pixel goes while the shutter is open."""
    length = streak.abs().mean().nan_to_num(0).clamp(0.25, 2)  # a teacher's flow need not be finite
    for share in (4, 8, 16)[: int(length.log2() + 2)]:
        image = (warp(image, streak / share, "border") + warp(image, -streak / share, "border")) / 2
    return image
