"""Many small tensors as one, so that a single operation works on all of them."""

from collections.abc import Sequence

import torch
from torch import Tensor


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """A flat copy."""
    return torch.cat([each.reshape(-1) for each in tensors])


def write_back(flat: Tensor, tensors: Sequence[Tensor]) -> None:
    """The opposite of `joined`, in place."""
    sizes = [each.numel() for each in tensors]
    if all(each.is_contiguous() for each in tensors):
        torch.split_with_sizes_copy(flat, sizes, out=[each.view(-1) for each in tensors])
    else:
        for each, part in zip(tensors, flat.split(sizes), strict=True):
            each.copy_(part.view_as(each))
