"""Collages for self-teaching: a pair under a further camera motion, with moving cut-outs of itself pasted over it.

The flow that a collage should give is the network's own on the plain pair, carried through the maps; on a cut-out it
is the motion that it was pasted with, as for UnSAMFlow's key objects. So the network is taught large motion, flow
edges and hidden pixels, of which a photometric loss says little.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tacitflow.augment.appearance import degrade, shot_noise
from tacitflow.augment.motions import (
    Motion,
    mapped,
    placement,
    random_camera,
    random_eddies,
    random_homography,
    random_travel,
    random_waves,
)
from tacitflow.augment.outlines import outline
from tacitflow.config.augmentation import CollageConfig
from tacitflow.datasets.loading.batches import Batch
from tacitflow.losses.occlusion import stays_in_view
from tacitflow.ops.image.filters import box_mean
from tacitflow.ops.image.warp import pixel_grid, sample, warp


class Collage(NamedTuple):
    """Along the first axis: frames 1 and forward flow, then frames 2 and backward flow."""

    frames: Tensor  # 2M x 3 x H x W
    flows: Tensor  # 2M x 2 x H x W
    known: Tensor  # 2M x 1 x H x W


@torch.no_grad()
def collage(batch: Batch, forward: Tensor, backward: Tensor, config: CollageConfig) -> Collage:
    """`config.views` collages of each pair in turn, given the flow between its frames."""
    flows, opposite = torch.stack([forward, backward], 1), torch.stack([backward, forward], 1)
    frames = torch.stack([batch.first, batch.second], 1)
    views = []
    for pair, flow, back, rng in zip(frames, flows, opposite, batch.rngs("collage"), strict=True):
        source = torch.cat([pair, flow, stays_in_view(flow, back)], dim=1)
        for _ in range(config.views):
            view = compose(source, config, rng)
            views.append(view._replace(frames=degrade(view.frames, config.max_noise, rng)))
    return Collage(*(torch.stack(parts, dim=1).flatten(0, 1) for parts in zip(*views, strict=True)))


def compose(source: Tensor, config: CollageConfig, rng: np.random.Generator) -> Collage:
    """One collage from 2 x 6 x H x W: each frame's colours, its flow to the other, and where that flow is sound."""
    grid, size = pixel_grid(source.new_empty(config.size)), np.array(config.size[::-1])
    if config.fluid and rng.random() < config.fluid:  # teaches it where to be smooth
        view = _background(source, grid, random_eddies(size, rng), rng)
        return view._replace(frames=shot_noise(view.frames, rng))
    pace = 1 if rng.random() < 0.65 else rng.uniform(0.03, 0.5)
    shutter = rng.uniform(0.05, 0.4) * (rng.random() < 0.25)
    if config.bare and rng.random() < config.bare:  # teaches the network not to make motion out of noise
        camera = Motion(np.eye(3))
        frames = source[:1, :3].mean(dim=(2, 3), keepdim=True).repeat(2, 1, *config.size)
        flows, known = torch.zeros_like(frames[:, :2]), torch.ones_like(frames[:, :1])
    else:
        shift, travels = pace * config.max_shift * rng.random() ** 2, config.travel and rng.random() < config.travel
        camera = random_travel(size, shift, rng) if travels else random_camera(size, shift, pace, rng)
        frames, flows, known = _background(source, grid, camera, rng)
        frames = _smear(frames, shutter * flows).contiguous()

    piece = None
    for _ in range(rng.integers(config.objects + 1)):
        if piece and rng.random() < 0.3:
            piece = piece.limb(pace, rng)
        else:
            piece = _Piece.draw(size, camera, pace * config.max_shift, pace, rng)
        if (box := piece.box(size, shutter)) is None:
            continue
        colours, opacity, own = piece.paint(source[:1, :3], grid[box], shutter, rng)
        if (kind := rng.random()) < 0.1:  # a shadow or mist, which has no say in the flow
            shade = colours.mean() * (rng.random() < 0.5)
            frames[box].lerp_(shade, rng.uniform(0.15, 0.5) * box_mean(opacity, int(rng.choice([3, 9, 21]))))
        else:
            frames[box].lerp_(colours, opacity * (rng.uniform(0.6, 1) if kind > 0.85 else 1))  # gloss or glass
            solid = opacity.round()
            flows[box].lerp_(own, solid)
            known[box] = known[box].maximum(solid)
    return Collage(frames, flows, known)


def _background(source: Tensor, grid: Tensor, camera: Motion, rng: np.random.Generator) -> Collage:
    extent, middle = np.array(source.shape[:1:-1]) - 1.0, np.array(grid.shape[:1:-1]) / 2
    angle = rng.normal(0, 0.15) * (rng.random() < 0.6) + rng.integers(4) * np.pi / 2 * (rng.random() < 0.3)
    to_source = placement(middle, rng.uniform(0.3, 0.7, 2) * extent, np.exp(rng.uniform(-0.6, 0.3)), angle)
    points = mapped(to_source, torch.cat([grid, camera.undo(grid)]))
    found, mirrored = _in_mirrors(source, points)
    frames, flow, known = found.split((3, 2, 1), dim=1)
    places = mapped(np.linalg.inv(to_source), points + mirrored * flow)
    if rng.random() < 0.2:  # sky, snow or fog
        frames = frames.lerp(frames.mean(dim=(0, 2, 3), keepdim=True), 1 - np.exp(rng.uniform(-3, 0)))
    return Collage(frames, torch.cat([camera.move(places[:1]), places[1:]]) - grid, (known > 0.99).to(known.dtype))


class _Piece(NamedTuple):
    """A recoloured cut-out of the first frame."""

    centre: np.ndarray
    radius: float
    motion: Motion
    mixing: np.ndarray  # 3 x 3, of the frame's colours about their mean
    tint: np.ndarray

    @classmethod
    def draw(cls, size: np.ndarray, camera: Motion, shift: float, pace: float, rng: np.random.Generator) -> "_Piece":
        centre, radius = rng.uniform(-0.05, 1.05, 2) * size, size.min() * np.exp(rng.uniform(-2.2, -0.1))
        strength = 1.5 * pace * rng.random() ** 2
        own = random_homography(centre, shift * rng.uniform(0.05, 1) ** 2, strength, max(4 * radius, size.max()), rng)
        waves = random_waves(3 * radius, 0.3 * pace**0.5 * rng.random() ** 2, rng) if rng.random() < 0.5 else None
        motion = Motion(own if rng.random() < 0.2 else camera.homography @ own, waves)
        mixing = rng.choice([-1, 1]) * np.exp(rng.uniform(-1.6, 0.5)) * np.eye(3)[rng.permutation(3)]
        return cls(centre, radius, motion, mixing, rng.uniform(0.05, 0.9) * rng.normal(1, 0.18, 3))

    def limb(self, pace: float, rng: np.random.Generator) -> "_Piece":
        """A like piece, hinged to this one."""
        joint = self.centre + self.radius * rng.normal(0, 0.35, 2)
        hinge = placement(joint, joint, angle=pace * rng.normal(0, 0.2))
        radius, tint = max(self.radius * rng.uniform(0.4, 1), 4), self.tint * rng.normal(1, 0.12)
        motion = self.motion._replace(homography=self.motion.homography @ hinge)
        return _Piece(joint + radius * rng.normal(0, 0.5, 2), radius, motion, self.mixing, tint)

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
        pasted = _smear(pasted, shutter * flows) if shutter else pasted
        return pasted[:, :3], pasted[:, 3:], flows


def _in_mirrors(image: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """The image, repeated in mirrors, at the points; and -1 along each axis on which it is mirrored there, else 1."""
    ends = points.new_tensor(image.shape[:1:-1]).view(1, 2, 1, 1) - 1
    folded = points % (2 * ends) - ends
    return sample(image, ends - folded.abs()), -folded.sign()


def _smear(image: Tensor, streak: Tensor) -> Tensor:
    """Motion blur, along the way that each pixel goes while the shutter is open."""
    for share in (4, 8, 16)[: int(streak.abs().mean().clamp(min=0.25).log2() + 2)]:
        image = (warp(image, streak / share, "border") + warp(image, -streak / share, "border")) / 2
    return image
