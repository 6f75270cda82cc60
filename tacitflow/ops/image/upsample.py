"""Flow upsampling."""

import torch.nn.functional as F
from torch import Tensor

from tacitflow.ops import cpu
from tacitflow.ops.cpu.build import WIDEST_VECTOR
from tacitflow.ops.cpu.upsample import ConvexMix


def bilinear_upsample(flow: Tensor, factor: int) -> Tensor:
    """N x 2 x H x W flow at `factor` times the size and in that size's pixels, with the corners aligned."""
    return F.interpolate(flow * factor, scale_factor=factor, mode="bilinear", align_corners=True)


def convex_upsample(flow: Tensor, logits: Tensor, factor: int, scale: float = 1.0) -> Tensor:
    """Each new pixel as a convex mix of its 3 x 3 coarse neighbours, zero outside (Teed and Deng, ECCV 2020).

    `logits` is N x (9 * factor * factor) x H x W, with the neighbour as the slowest index, and counts `scale` times.
    """
    neighbours = F.unfold(flow * factor, 3, padding=1).unflatten(2, flow.shape[2:])
    implementation = ConvexMix.apply if logits.shape[1] % WIDEST_VECTOR == 0 and cpu.takes(flow, logits) else plain_mix
    return F.pixel_shuffle(implementation(neighbours, logits.to(flow.dtype), scale), factor)


def plain_mix(neighbours: Tensor, logits: Tensor, scale: float) -> Tensor:
    """N x 18 x H x W and N x 9K x H x W to N x 2K x H x W."""
    shares = (scale * logits).unflatten(1, (1, 9, -1)).softmax(dim=2)
    return (shares * neighbours.unflatten(1, (2, 9, 1))).sum(dim=2).flatten(1, 2)
