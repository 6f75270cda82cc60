"""Collages for self-teaching: a pair under a further camera motion, with moving cut-outs of itself pasted over it.

The flow that a collage should give is the network's own on the plain pair, carried through the maps; on a cut-out it
is the motion that it was pasted with, as for UnSAMFlow's key objects. So the network is taught large motion, flow
edges and hidden pixels, of which a photometric loss says little.
"""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from pydantic import NonNegativeFloat as Weight
from pydantic import PositiveFloat as Positive
from torch import Tensor

from tacitflow.augment.composing import Plan, compose, compose_batch
from tacitflow.augment.exposure import Exposure, expose, expose_batch
from tacitflow.augment.layers import Background, Cutout, Layer
from tacitflow.augment.motions import EDDIES, Motion, random_camera, random_eddies, random_travel
from tacitflow.augment.views import View
from tacitflow.config.schema import MethodConfig
from tacitflow.config.section import Shape, Share
from tacitflow.datasets.loading.batches import Batch
from tacitflow.formats.frames import Size
from tacitflow.losses.occlusion import has_data_at_both_ends, stays_in_view
from tacitflow.losses.self_teaching import every_estimate_term
from tacitflow.methods.method import Method, register_method
from tacitflow.methods.step import Step, Terms
from tacitflow.ops.reference import sample_by_sample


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
    flows = torch.stack([forward, backward])
    sound = stays_in_view(flows.flatten(0, 1), flows.flip(0).flatten(0, 1)).unflatten(0, (2, -1))
    if batch.known is not None:
        known = torch.cat([batch.known, batch.known.flip(1)])
        sound = sound * has_data_at_both_ends(flows.flatten(0, 1), known).view_as(sound)
    sources = torch.cat([torch.stack([batch.first, batch.second]), flows, sound], dim=2)
    plans = [draw_plan(config, forward.shape[2:], rng) for rng in batch.rngs("collage") for _ in range(config.views)]
    eddies = EDDIES * (config.fluid > 0)
    return rendered(sources.repeat_interleave(config.views, dim=1), plans, config.size, config.objects, eddies)


def rendered(sources: Tensor, plans: Sequence[Plan], size: Size, most_pieces: int, most_eddies: int) -> View:
    """Each plan on its source, in both directions."""
    if sample_by_sample(sources):
        frames, targets, known = _one_by_one(sources, plans, size)
    else:
        frames, targets, known = compose_batch(sources, plans, size, most_pieces, most_eddies)
        frames = expose_batch(frames, [plan.exposure for plan in plans], any_dim=most_eddies > 0)
    return View(frames[0], frames[1], torch.cat(targets.unbind(), dim=1), torch.cat(known.unbind(), dim=1))


def _one_by_one(sources: Tensor, plans: Sequence[Plan], size: Size) -> Layer:
    collages = []
    for number, plan in enumerate(plans):
        made = compose(sources[:, number, None], plan, size)
        collages.append(made._replace(frames=expose(made.frames[:, 0], plan.exposure)[:, None]))
    return Layer(*(torch.cat(parts, dim=1) for parts in zip(*collages, strict=True)))


def draw_plan(config: CollageConfig, source_shape: Sequence[int], rng: np.random.Generator) -> Plan:
    """A resumed run needs the same draws in the same order."""
    size, source_size = np.array(config.size[::-1]), np.array(source_shape[::-1])
    if config.fluid and rng.random() < config.fluid:  # teaches it where to be smooth
        camera, part = random_eddies(size, rng), Background.draw(size, source_size, rng)
        return Plan(camera, part, 0, (), Exposure.draw(config.size, config.max_noise, True, rng))
    speed = 1 if rng.random() < 0.65 else rng.uniform(0.03, 0.5)
    shutter = rng.uniform(0.05, 0.4) * (rng.random() < 0.25)
    if config.bare and rng.random() < config.bare:  # teaches the network not to make motion out of noise
        camera, background = Motion(np.eye(3)), None
    else:
        shift, travels = speed * config.max_shift * rng.random() ** 2, config.travel and rng.random() < config.travel
        camera = random_travel(size, shift, rng) if travels else random_camera(size, shift, speed, rng)
        background = Background.draw(size, source_size, rng)

    cutout, pieces = None, []
    for _ in range(rng.integers(config.objects + 1)):
        if cutout and rng.random() < 0.3:
            cutout = cutout.limb(speed, rng)
        else:
            cutout = Cutout.draw(size, camera, speed * config.max_shift, speed, rng)
        if piece := cutout.piece(size, source_size, shutter, rng):
            pieces.append(piece)
    return Plan(camera, background, shutter, pieces, Exposure.draw(config.size, config.max_noise, False, rng))
