"""Particles as a camera sees them in a light sheet: 1 to 5 px wide, sparse or dense, and some in one frame only."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tacitflow.augment.blur import filtered, gaussian
from tacitflow.augment.draws import NOISE_KEYS, Value, keyed_noise
from tacitflow.formats.frames import Size

FINENESS = 2  # pixels of the image to one of the view, so that a view can hold particles too small for its pixels
WIDEST = 3.0  # deviation, in pixels of the image


class Particles(NamedTuple):
    key: Value
    density: Value  # for each pixel of the image
    leaving: Value  # the share that only one frame shows
    taps: Value
    peak: Value  # of a particle's light before the blur; under 0 for dark particles
    ground: Value

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Particles":
        sigma = np.exp(rng.uniform(-0.35, np.log(WIDEST)))
        density = np.exp(rng.uniform(-3.8, -1.2)) / FINENESS**2 / max(sigma / FINENESS, 0.7) ** 2 / 2
        peak, ground = np.exp(rng.uniform(-1.2, 0.4)) * 2 * np.pi * sigma**2, 0.3 * rng.random() ** 4
        peak, ground = (peak, ground) if rng.random() < 0.85 else (-peak, 1 - ground)
        return cls(rng.integers(NOISE_KEYS), density, 0.3 * rng.random() ** 3, gaussian(sigma, WIDEST), peak, ground)

    def paint(self, size: Size) -> Tensor:
        """Once they are `uploaded`: both frames' images, 2 x N x 1 x H x W."""
        place, depth, fate = torch.special.ndtr(keyed_noise(self.key, (3, *size))).split(1, dim=1)
        shown = torch.cat([fate > self.leaving, fate < 1 - self.leaving], dim=1)
        light = (place < self.density) * (-2 * depth.square()).exp() * shown
        return self.ground.addcmul(self.peak, filtered(light, self.taps)).transpose(0, 1)[:, :, None]
