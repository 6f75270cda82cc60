"""Turning frame 2 back onto frame 1 before a network sees a very large shift, turn or zoom of the whole frame."""

import torch
from torch import Tensor, nn

from tacitflow.models.network import AdjustableNetwork, Flows
from tacitflow.ops.image.filters import halve
from tacitflow.ops.image.standardize import standardize
from tacitflow.ops.matching.global_search import find_alignment
from tacitflow.ops.reference import known_to_be_empty


class Aligning(AdjustableNetwork):
    """Around a network that asks for it. It gives the answers alone, without the earlier estimates."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, first: Tensor, second: Tensor, both_ways: bool = False, uncertainty: bool = True) -> Flows:
        alignment = find_alignment(standardize(halve(halve(first)), halve(halve(second)))[0], 4)
        if known_to_be_empty(alignment.used):
            return self.network(first, second, both_ways=both_ways, uncertainty=uncertainty)
        aligned = alignment.applied(torch.cat([first, second])).chunk(2)
        found = self.network(*aligned, both_ways=both_ways, uncertainty=uncertainty)
        flows, scales = alignment.undone(torch.cat([*found.forward[:1], *found.backward[:1]]), found.uncertainty)
        forward, *backward = flows.split(len(first))
        return Flows([forward], backward, scales)
