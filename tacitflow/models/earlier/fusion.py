"""Fusing two hypotheses, cell by cell: the flow that came down the pyramid, and one that started at this level.

Coarse levels cannot see faint texture, so there they spread a large object's motion over whatever lies beside it. Finer
levels search too little to undo that. A search that starts again from zero flow has no such past.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tacitflow.models.earlier.level import Level
from tacitflow.models.earlier.matcher import Matcher
from tacitflow.ops.image.filters import box_mean, local_mean
from tacitflow.ops.image.layout import swap
from tacitflow.ops.image.warp import lands_inside, pixel_grid, sample
from tacitflow.ops.layers.activations import squash
from tacitflow.ops.layers.blocks import Decoder
from tacitflow.ops.layers.vectors import log_length
from tacitflow.ops.matching.candidates import Candidate, match_along


class Hypothesis(NamedTuple):
    """Both directions of a pair, and the state that the matcher left."""

    flow: Tensor
    state: Tensor


class Fusion(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.decoder = Decoder(Matcher.CONTEXT + 2 * Matcher.STATE + 2 * 10 + 3, 32, (1, 2, 4), 1)
        nn.init.constant_(self.decoder.head.bias, -1.5)

    def forward(self, level: Level, first: Hypothesis, second: Hypothesis) -> Hypothesis:
        gap = second.flow - first.flow
        evidence = [_evidence(level, each.flow) for each in (first, second)]
        clues = torch.cat([*evidence, squash(gap) / 2, log_length(gap)], dim=1)
        share = (2 * self.decoder([level.context, first.state, second.state, clues])[0]).sigmoid()
        return Hypothesis(
            first.flow + share * gap, first.state.lerp(second.state, share.detach().to(first.state.dtype))
        )


def _evidence(level: Level, flow: Tensor) -> Tensor:
    """How well the flow matches, how well the opposite one agrees with it, and how rough it is."""
    points, inside = pixel_grid(flow) + flow, lands_inside(flow)
    match = 2 * match_along(level.probes, level.other_probes, flow, (Candidate(),))
    mismatch = flow + sample(swap(flow), points)
    sound = inside / (1 + 4 * mismatch.square().sum(1, keepdim=True))
    change = 2 * (sample(level.other_colour, points) - level.context[:, -3:]) * inside
    lengths = [log_length(mismatch) * inside, log_length(flow - local_mean(flow, 3))]
    return torch.cat([match, box_mean(match, 5), local_mean(match * sound, 9), sound, inside, change, *lengths], dim=1)
