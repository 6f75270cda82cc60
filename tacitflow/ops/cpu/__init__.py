"""Kernels in C, for fp32 on a CPU."""

import torch
from torch import Tensor

from tacitflow.ops.cpu.build import library
from tacitflow.ops.reference import plain_form_wanted


def takes(*tensors: Tensor) -> bool:
    """Whether the kernels may work on these. A compiler or a tracer could not see into them."""
    if plain_form_wanted() or torch.is_autocast_enabled("cpu"):
        return False
    fitting = all(each.is_cpu and each.dtype == torch.float32 and each.numel() for each in tensors)
    return fitting and not isinstance(library(), str)
