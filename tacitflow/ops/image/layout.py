"""How the networks arrange their tensors."""

import torch
from torch import Tensor

from tacitflow.ops import cpu
from tacitflow.ops.cpu.elements import interleave


def swap(both: Tensor, count: int | None = None) -> Tensor:
    """A batch of first frames and then second ones, the other way round; all of it, or a `count` of one half."""
    first, second = both.chunk(2)
    return second if count == len(second) else torch.cat([second, first])


def leading(batch: Tensor, count: int) -> Tensor:
    """Its first samples. A slice that takes them all would still copy its gradient."""
    return batch if count == len(batch) else batch[:count]


def channels_last(tensor: Tensor) -> Tensor:
    """The order in memory that convolutions keep, and in which they need not reorder their input."""
    if not cpu.wants_gradient(tensor) and cpu.takes(tensor) and tensor.shape[1] == 3 and tensor.is_contiguous():
        return interleave(tensor)
    return tensor.contiguous(memory_format=torch.channels_last)
