"""Kernels in C, for fp32 on a CPU."""

import torch
from torch import Tensor

from tacitflow.ops.cpu.build import library
from tacitflow.ops.reference import plain_form_wanted


def takes(*tensors: Tensor) -> bool:
    """Whether the kernels may work on these. A compiler or an exporter could not see into them."""
    if plain_form_wanted() or torch.is_autocast_enabled("cpu"):
        return False
    for each in tensors:
        if not (each.is_cpu and each.dtype is torch.float32 and each.numel()):
            return False
    return not isinstance(library(), str)


def takes_without_gradient(*tensors: Tensor) -> bool:
    """For the kernels that have no backward pass."""
    return not wants_gradient(*tensors) and takes(*tensors)


def wants_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
