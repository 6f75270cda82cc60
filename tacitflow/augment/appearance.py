"""Changes of colour and sharpness, which leave the flow as it is."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.config.augmentation import AppearanceConfig
from tacitflow.ops import cpu
from tacitflow.ops.cpu import colour
from tacitflow.ops.distances.census import to_grey
from tacitflow.ops.reference import reference_selected

MAX_BLUR = 3.0
ERASED = (50, 100)  # px on a side, and at most a third of the frame
GAMMAS = (0.7, 1.5)


class _Change(NamedTuple):
    jitter: list[tuple[str, float]]  # in their order: a factor or, for the hue, turns
    gamma: float
    sigma: float  # of the blur

    @classmethod
    def draw(cls, config: AppearanceConfig, rng: np.random.Generator) -> "_Change":
        strengths = {"brightness": config.cj_bri, "contrast": config.cj_con, "saturation": config.cj_sat}
        ranges = {name: (max(1 - strength, 0), 1 + strength) for name, strength in strengths.items()}
        ranges["hue"] = (-config.cj_hue, config.cj_hue)
        jitter = (
            [(str(name), rng.uniform(*ranges[name])) for name in rng.permutation(list(ranges))] if config.cj else []
        )
        gamma = rng.uniform(*GAMMAS) if config.gamma else 1
        return cls(jitter, gamma, rng.uniform(0, MAX_BLUR) if config.gblur and rng.random() < 0.5 else 0)


def change_appearance(pairs: Tensor, config: AppearanceConfig, rngs: Sequence[np.random.Generator]) -> Tensor:
    """One random change for both frames of each pair, N x 2 x 3 x H x W in [0, 1]."""
    changes = [_Change.draw(config, rng) for rng in rngs]
    if reference_selected():
        pairs = torch.stack([_change_pair(pair, change) for pair, change in zip(pairs, changes, strict=True)])
    elif cpu.takes(pairs) and pairs.shape[2] == 3:
        pairs = pairs.clone(memory_format=torch.contiguous_format)
        for pair, change in zip(pairs, changes, strict=True):
            _change_in_place(pair, change)
    else:
        pairs = _change_batch(pairs.flatten(0, 1), [change for change in changes for _ in range(2)]).view(pairs.shape)
    for pair, rng in zip(pairs, rngs, strict=True):
        if config.eraser and rng.random() < config.eraser:
            _erase(pair[1], rng)
    return pairs


def _erase(frame: Tensor, rng: np.random.Generator) -> None:
    """RAFT's eraser: one or two boxes take the frame's mean colour."""
    colour, size = frame.mean(dim=(1, 2), keepdim=True), np.array(frame.shape[1:])
    for _ in range(rng.integers(1, 3)):
        (top, left), (height, width) = rng.integers(size), np.minimum(rng.integers(*ERASED, 2), size // 3)
        frame[:, top : top + height, left : left + width] = colour


def _change_pair(frames: Tensor, change: _Change) -> Tensor:
    for name, amount in change.jitter:
        grey = to_grey(frames)
        bases = {"brightness": 0 * grey, "contrast": grey.mean(dim=(1, 2, 3), keepdim=True), "saturation": grey}
        frames = (shift_hue(frames, amount) if name == "hue" else bases[name].lerp(frames, amount)).clamp(0, 1)
    return blur(frames**change.gamma, change.sigma)


def _change_in_place(frames: Tensor, change: _Change) -> None:
    for name, amount in change.jitter:
        colour.jitter(frames, name, amount)
    if change.gamma != 1:
        frames.pow_(change.gamma)
    if change.sigma:
        side = 2 * math.ceil(3 * change.sigma) + 1
        for plane in frames.flatten(0, 1).numpy():
            cv2.GaussianBlur(plane, (side, side), change.sigma, plane, borderType=cv2.BORDER_REPLICATE)


def _change_batch(frames: Tensor, changes: Sequence[_Change]) -> Tensor:
    """A change a frame, in a number of kernels that does not grow with the batch."""

    def each(values: Sequence[float]) -> Tensor:
        return frames.new_tensor(values).view(-1, 1, 1, 1)

    for turn in zip(*(change.jitter for change in changes), strict=True):
        grey, names = to_grey(frames), [name for name, _ in turn]
        base = each([name == "saturation" for name in names]) * grey
        base += each([name == "contrast" for name in names]) * grey.mean(dim=(1, 2, 3), keepdim=True)
        frames = base.lerp(frames, each([1 if name == "hue" else amount for name, amount in turn]))
        if turned := [place for place, name in enumerate(names) if name == "hue"]:
            frames[turned] = shift_hue(frames[turned], each([turn[place][1] for place in turned]))
        frames = frames.clamp(0, 1)
    frames = frames ** each([change.gamma for change in changes])
    if blurred := [place for place, change in enumerate(changes) if change.sigma]:
        sigmas = [changes[place].sigma for place in blurred for _ in range(3)]
        frames[blurred] = blur(frames[blurred].flatten(0, 1)[None], sigmas)[0].unflatten(0, (-1, 3))
    return frames


def degrade(frames: Tensor, max_noise: float, rng: np.random.Generator) -> Tensor:
    """What a camera does to a pair, differently in each frame: blur or sharpening, uneven light, noise, clipping."""
    if rng.random() < 0.2:
        frames = to_grey(frames).expand_as(frames)
    if (lens := rng.random()) < 0.2:
        sigma = rng.uniform(0.3, 2)
        frames = torch.cat([blur(frame[None], sigma * rng.uniform(0.6, 1.4)) for frame in frames])
    elif lens > 0.7:
        frames = frames.lerp(blur(frames, 1.0), -rng.uniform(0.5, 3))
    cells = rng.integers(2, 9)
    light = rng.normal(0, 0.15) + 0.15 * rng.random() ** 2 * rng.normal(0, 1, (2, 1, cells, cells))
    frames = frames * F.interpolate(frames.new_tensor(np.exp(light)), frames.shape[-2:], mode="bilinear")
    noise = frames.new_tensor(rng.standard_normal((2, rng.choice([1, 3]), *frames.shape[-2:]), np.float32))
    if rng.random() < 0.3:  # the sensor's own pattern, which stands still
        noise = noise + rng.uniform(0.3, 1) * noise[:1].flip(-1)
    if rng.random() < 0.5:  # demosaicking and resampling spread it
        noise = 2 * blur(noise, rng.uniform(0.5, 1))
    return (frames + max_noise * rng.uniform(0.15, 1) ** 3 * noise).clamp(0, 1).mul(255).round() / 255


def shot_noise(frames: Tensor, rng: np.random.Generator) -> Tensor:
    """The pair as a dim exposure shows it, with from 30 to 10,000 photons for white."""
    photons = 10 ** rng.uniform(1.5, 4)
    noise = frames.new_tensor(rng.standard_normal((2, 1, *frames.shape[-2:]), np.float32))
    return frames + noise * (frames.clamp(min=0) / photons).sqrt()


def shift_hue(frames: Tensor, turns: float | Tensor) -> Tensor:
    """Turn the hue of N x 3 x H x W RGB, keeping HSV's saturation and value."""
    value = frames.amax(1, keepdim=True)
    chroma = value - frames.amin(1, keepdim=True)
    red, green, blue = frames.split(1, dim=1)
    sextant = torch.where(
        value == red, green - blue, torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    ) / chroma.clamp(min=1e-12)
    phase = (sextant + 6 * turns + frames.new_tensor([5, 3, 1]).view(1, 3, 1, 1)) % 6
    return value - chroma * torch.minimum(phase, 4 - phase).clamp(0, 1)


def blur(frames: Tensor, sigma: float | Sequence[float]) -> Tensor:
    """A Gaussian blur of N x C x H x W, by one deviation or one a channel, with the border repeated."""
    sigmas, channels = np.reshape(sigma, (-1, 1, 1, 1)), frames.shape[1]
    radius = math.ceil(3 * sigmas.max())
    offsets = np.arange(-radius, radius + 1)
    weights = np.exp(-0.5 * (offsets / sigmas.clip(1e-3)) ** 2) * (np.abs(offsets) <= np.ceil(3 * sigmas))
    taps = frames.new_tensor(weights / weights.sum(-1, keepdims=True)).expand(channels, 1, 1, -1)
    padded = F.pad(frames, [radius] * 4, mode="replicate")
    return F.conv2d(F.conv2d(padded, taps, groups=channels), taps.mT, groups=channels)
