"""A last, wide filter on flow, for footage whose motion is smooth, as a fluid's is."""

import torch
from torch import Tensor, nn

from tacitflow.ops.image.filters import double, halve
from tacitflow.ops.image.warp import no_autocast

EAGERNESS = 50  # its few parameters must travel much further than a network's weights, at the same rate


class Smoother(nn.Module):
    """Learns a gain for each octave of the flow's detail, and how strong detail must be to be left alone.

    It starts by changing nothing, so it can be added to trained weights.
    """

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.gains, self.edge = nn.Parameter(torch.zeros(bands)), nn.Parameter(torch.zeros(1))

    def forward(self, flow: Tensor) -> Tensor:
        with no_autocast(flow):
            blurred = [_blur(flow, octaves) for octaves in range(len(self.gains) + 1)]
        edge = (EAGERNESS * self.edge).exp()
        for gain, finer, coarser in zip(EAGERNESS * self.gains, blurred, blurred[1:], strict=False):
            band = finer - coarser
            flow = flow + gain * band / (1 + (band / edge).square().sum(1, keepdim=True))
        return flow


def _blur(flow: Tensor, octaves: int) -> Tensor:
    return double(_blur(halve(flow), octaves - 1), flow.shape[-2:]) if octaves else flow
