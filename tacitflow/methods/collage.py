"""Collages for self-teaching: a pair under a further camera motion, with moving cut-outs of itself pasted over it.

The flow that a collage should give is the network's own on the plain pair, carried through the maps; on a cut-out it
is the motion that it was pasted with, as for UnSAMFlow's key objects. So the network is taught large motion, flow
edges and hidden pixels, of which a photometric loss says little.
"""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from pydantic import NonNegativeFloat as Weight
from pydantic import PositiveFloat as Positive
from torch import Tensor

from tacitflow.augment.appearance import degrade, shot_noise
from tacitflow.augment.layers import Cutout, Layer, background, motion_blur
from tacitflow.augment.motions import Motion, random_camera, random_eddies, random_travel
from tacitflow.augment.views import View
from tacitflow.config.schema import MethodConfig
from tacitflow.config.section import Shape, Share
from tacitflow.datasets.loading.batches import Batch
from tacitflow.losses.occlusion import stays_in_view
from tacitflow.losses.self_teaching import every_estimate_term
from tacitflow.methods.method import Method, register_method
from tacitflow.methods.step import Step, Terms
from tacitflow.ops.image.filters import box_mean
from tacitflow.ops.image.warp import pixel_grid


class CollageConfig(MethodConfig):
    size: Shape = (128, 128)
    views: Annotated[int, Field(ge=1, le=64)] = 2  # of each pair
    objects: Annotated[int, Field(ge=0, le=32)] = 3  # the most in a view
    max_shift: Positive = 32.0  # px
    max_noise: Share = 0.04
    fluid: Share = 0.0  # of the views, dim, in eddies, and with no cut-outs
    bare: Share = 0.0  # of the other views, with a still and blank background
    travel: Share = 0.0  # of those left, as from a fast vehicle
    weight: Weight = 1.0


@register_method("collage", CollageConfig)
class Collages(Method):
    config: CollageConfig

    may_call_teach = False

    @property
    def active(self) -> bool:
        return self.config.weight > 0

    def terms(self, step: Step) -> Terms:
        view = collage_view(step.batch, step.flow, step.flows.backward[0].detach(), self.config)
        return {"collage": self.config.weight * step.teach(view, every_estimate_term, observed=False)}


@torch.no_grad()
def collage_view(batch: Batch, forward: Tensor, backward: Tensor, config: CollageConfig) -> View:
    """`config.views` collages of each pair in turn, in both directions, given the flow between its frames."""
    flows, opposite = torch.stack([forward, backward], 1), torch.stack([backward, forward], 1)
    pairs = torch.stack([batch.first, batch.second], 1)
    collages = []
    for pair, flow, back, rng in zip(pairs, flows, opposite, batch.rngs("collage"), strict=True):
        source = torch.cat([pair, flow, stays_in_view(flow, back)], dim=1)
        for _ in range(config.views):
            made = compose(source, config, rng)
            collages.append(made._replace(frames=degrade(made.frames, config.max_noise, rng)))
    frames, targets, known = (torch.stack(parts, dim=1) for parts in zip(*collages, strict=True))
    return View(frames[0], frames[1], torch.cat(targets.unbind(), dim=1), torch.cat(known.unbind(), dim=1))


def compose(source: Tensor, config: CollageConfig, rng: np.random.Generator) -> Layer:
    """One collage from 2 x 6 x H x W: each frame's colours, its flow to the other, and where that flow is sound."""
    grid, size = pixel_grid(source.new_empty(config.size)), np.array(config.size[::-1])
    if config.fluid and rng.random() < config.fluid:  # teaches it where to be smooth
        view = background(source, grid, random_eddies(size, rng), rng)
        return view._replace(frames=shot_noise(view.frames, rng))
    speed = 1 if rng.random() < 0.65 else rng.uniform(0.03, 0.5)
    shutter = rng.uniform(0.05, 0.4) * (rng.random() < 0.25)
    if config.bare and rng.random() < config.bare:  # teaches the network not to make motion out of noise
        camera = Motion(np.eye(3))
        frames = source[:1, :3].mean(dim=(2, 3), keepdim=True).repeat(2, 1, *config.size)
        flows, known = torch.zeros_like(frames[:, :2]), torch.ones_like(frames[:, :1])
    else:
        shift, travels = speed * config.max_shift * rng.random() ** 2, config.travel and rng.random() < config.travel
        camera = random_travel(size, shift, rng) if travels else random_camera(size, shift, speed, rng)
        frames, flows, known = background(source, grid, camera, rng)
        frames = motion_blur(frames, shutter * flows).contiguous()

    piece = None
    for _ in range(rng.integers(config.objects + 1)):
        if piece and rng.random() < 0.3:
            piece = piece.limb(speed, rng)
        else:
            piece = Cutout.draw(size, camera, speed * config.max_shift, speed, rng)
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
    return Layer(frames, flows, known)
