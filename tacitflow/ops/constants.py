"""Small tensors that never change, uploaded to each device once."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor


def constant(values: Any, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A number or nested tuples of them, on the device of `like` and by default in its type. Never write to it."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # the graph keeps its own
        return torch.tensor(values, dtype=dtype or like.dtype, device=like.device)
    return _uploaded(values, dtype or like.dtype, like.device)


@lru_cache(maxsize=1024)
def _uploaded(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # so that training may use it later
        return torch.tensor(values, dtype=dtype, device=device)
