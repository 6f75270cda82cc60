"""How the networks arrange their tensors."""

import torch
from torch import Tensor


def swap(both: Tensor) -> Tensor:
    """A batch of first frames and then second ones, the other way round."""
    return torch.cat(both.chunk(2)[::-1])


def channels_last(tensor: Tensor) -> Tensor:
    """The order in memory that convolutions keep, and in which they need not reorder their input."""
    return tensor.contiguous(memory_format=torch.channels_last)
