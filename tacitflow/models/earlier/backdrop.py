"""A blank backdrop stands still. Frames say nothing about its motion, so a network lends it that of the nearest object.

There is a backdrop if most of the rim is of one colour in both frames, apart from noise. A blank region of any other
colour, such as the inside of a plain object, keeps its flow. So does a clear sky, which covers less of the rim.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.ops.image.filters import local_mean
from tacitflow.ops.image.layout import swap
from tacitflow.ops.image.warp import warp
from tacitflow.ops.reference import known_to_be_empty

SIDE = 5  # cells that must be blank around one of the backdrop
QUIETEST, NOISIEST = 0.02, 0.4  # of the frames' deviation: the least and the most that counts as noise
LEAST_RIM = 0.7
MOST_CORRELATION = 0.4  # of what is left in the two frames; with more, it is a faint texture


@torch.no_grad()
def backdrop(images: Tensor, flow: Tensor) -> Tensor:
    """N x 1 x h x w: 1 on it. `images` has first frames and then second ones, and `flow` is of the same size."""
    rim = _rim(images)
    colour = rim.mean(2, keepdim=True)
    for _ in range(4):  # toward the commonest colour
        weights = 1 / ((rim - colour).square().sum(1, keepdim=True) + QUIETEST**2)
        colour = (rim * weights).sum(2, keepdim=True) / weights.sum(2, keepdim=True)
    plain = (rim - colour).abs().amax(1) < NOISIEST
    if known_to_be_empty(plain.to(flow.dtype).mean(1) > LEAST_RIM):
        return torch.zeros_like(flow[:, :1])
    rest = images - colour[..., None]
    busy = rest.abs().amax(1, keepdim=True)
    busy = torch.maximum(busy, swap(busy))[: len(flow)]
    busy = F.max_pool2d(F.max_pool2d(busy, (1, SIDE), 1, (0, SIDE // 2)), (SIDE, 1), 1, (SIDE // 2, 0))

    usual = 1 / (1 / (_rim(busy) + QUIETEST / 4)).mean(2, keepdim=True)
    blank = (busy < (2 * usual).clamp(QUIETEST, NOISIEST)[..., None]).to(flow.dtype)
    details = rest - local_mean(rest, 3)
    ours, theirs = details[: len(flow)] * blank, warp(swap(details, len(flow)), flow) * blank
    shared, one, two = (each.mean((1, 2, 3), keepdim=True) for each in (ours * theirs, ours * ours, theirs * theirs))
    is_noise = shared < MOST_CORRELATION * (one * two).sqrt() + 1e-8
    return blank * (is_noise & (_rim(blank).mean(2, keepdim=True)[..., None] > LEAST_RIM))


def _rim(image: Tensor) -> Tensor:
    return torch.cat([image[..., 0], image[..., -1], image[..., 0, :], image[..., -1, :]], dim=2)
