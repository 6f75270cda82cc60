"""How wrong a flow is likely to be, from the matcher's state and from how the flow agrees with the frames."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tacitflow.models.earlier.matcher import Matcher
from tacitflow.ops.image.filters import double, halve, local_mean
from tacitflow.ops.image.layout import swap
from tacitflow.ops.image.warp import lands_inside, warp
from tacitflow.ops.layers.blocks import Decoder
from tacitflow.ops.layers.vectors import log_length, unit

CLUES = 13


class UncertaintyHead(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.decoder = Decoder(Matcher.STATE + CLUES, 16, (1, 3, 9), 2)
        nn.init.constant_(self.decoder.head.bias, -1)

    def forward(
        self, pyramid: Sequence[Tensor], flow: Tensor, rough: Tensor, opposite: Tensor, state: Tensor
    ) -> Tensor:
        """The expected error of a component of `flow`, which is at full size. The others are the matcher's.

        It is the sum of a smooth part and a share of the flow's roughness, which places it on the very edges.
        """
        with torch.no_grad():
            half = halve(flow.detach()) / 2
            clues = _clues(pyramid[1], half, rough.detach(), opposite)
            roughness = unit(half - local_mean(half, 3), 1e-3)[1]
        head = self.decoder([state.detach(), clues])[0]
        smooth, share = double(8 * F.tanh(head / 4), half.shape[2:]).exp().split(1, dim=1)
        return double(smooth.addcmul(share, roughness), flow.shape[2:])


def _clues(images: Tensor, half: Tensor, rough: Tensor, opposite: Tensor) -> Tensor:
    """At a quarter of the frames' size, from the images and the flow at half of it."""
    own, flow = images[: len(half)], halve(half) / 2
    change = own - warp(swap(images, len(half)), half)
    details = [unit(each - local_mean(each, 3), 1e-3)[1] for each in (own, change, half)]
    finer = halve(torch.cat([*details, unit(change, 1e-3)[1]], dim=1))
    gaps = [flow + warp(opposite, flow), 4 * (flow - rough), flow, *(flow - local_mean(flow, side) for side in (5, 15))]
    around = local_mean(finer[:, :3], 15)
    return torch.cat([torch.cat([finer, around], dim=1).log() / 3 + 1, *map(log_length, gaps), lands_inside(flow)], 1)
