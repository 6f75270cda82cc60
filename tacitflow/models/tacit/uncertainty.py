"""How wrong a flow is likely to be, from the network's states and from how the flow agrees with the frames."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tacitflow.models.tacit.matcher import STATE, Match
from tacitflow.ops.image.filters import double, halve, local_mean
from tacitflow.ops.image.layout import swap
from tacitflow.ops.image.warp import lands_inside, warp
from tacitflow.ops.layers.blocks import Decoder
from tacitflow.ops.layers.vectors import log_length, unit

CLUES = 14


class Hints(NamedTuple):
    """At a quarter of the frames' size."""

    coarse: Match  # what the coarse stage found
    backward: Tensor  # the flow, as the matcher guesses it


class UncertaintyHead(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.decoder = Decoder(STATE + CLUES + STATE, 16, (1, 3, 9), 2)
        nn.init.constant_(self.decoder.head.bias, -1)

    def forward(self, half: Tensor, flow: Tensor, match: Match, hints: Hints) -> Tensor:
        """The expected error of a component of `flow`, from the frames at half its size and the last match.

        It is the sum of a smooth part and a share of the flow's roughness, which places it on the very edges.
        """
        with torch.no_grad():
            halved = halve(flow) / 2
            clues = _clues(half, halved, match.flow, hints.coarse.flow, hints.backward)
            roughness = unit(halved - local_mean(halved, 3), 1e-3)[1]
        head = self.decoder([match.state.detach(), clues, hints.coarse.state.detach()])[0]
        smooth, share = double(8 * F.tanh(head / 4), halved.shape[2:]).exp().split(1, dim=1)
        return double(smooth.addcmul(share, roughness), flow.shape[2:])


def _clues(images: Tensor, half: Tensor, fine: Tensor, coarse: Tensor, backward: Tensor) -> Tensor:
    """At a quarter of the frames' size, from the images and the flow at half of it."""
    own, flow = images[: half.shape[0]], halve(half) / 2
    change = own - warp(swap(images, half.shape[0]), half)
    details = [unit(each - local_mean(each, 3), 1e-3)[1] for each in (own, change, half)]
    finer = halve(torch.cat([*details, unit(change, 1e-3)[1]], dim=1))
    gaps = [flow + warp(backward, flow), 4 * (flow - fine), flow, *(flow - local_mean(flow, side) for side in (5, 15))]
    around = local_mean(finer[:, :3], 15)
    strengths = torch.cat([finer, around], dim=1).log() / 3 + 1
    return torch.cat([strengths, *map(log_length, gaps), lands_inside(flow), log_length(flow - coarse)], dim=1)
