"""What every flow network looks like from outside."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tacitflow.config.registry import MODELS
from tacitflow.config.schema import ModelConfig


class Flows(NamedTuple):
    """A network's N x 2 x h x w estimates, each in its own pixels. The first is the answer, at the frames' size."""

    forward: Sequence[Tensor]
    backward: Sequence[Tensor] = ()
    uncertainty: Sequence[Tensor] = ()  # of the forward answer: N x 1 x H x W, the expected error of a component


def get_model(config: ModelConfig) -> nn.Module:
    """A module with `forward(first, second, both_ways=False) -> Flows`, on N x 3 x H x W frames in [0, 1]."""
    return MODELS.builders[config.type](config)


def run_network(
    model: nn.Module, needs_segments: bool, pair: Sequence[Tensor], segments: Tensor | None, both_ways: bool
) -> Flows:
    """With segments, if the model needs them. Frames that were never segmented count as one segment."""
    if not needs_segments:
        return model(*pair, both_ways=both_ways)
    segments = torch.zeros_like(pair[0][:, :2], dtype=torch.long) if segments is None else segments
    return model(*pair, both_ways=both_ways, segments=segments)
