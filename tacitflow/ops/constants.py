"""Tensors that never change, made on each device once. They are shared, so never write to one."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar

import torch
from torch import Tensor

from tacitflow.ops.reference import is_traced

Made = TypeVar("Made")


def made_once(most: int) -> Callable[[Callable[..., Made]], Callable[..., Made]]:
    """A decorator that keeps the `most` recent results of a function of hashable values, such as sizes and a device."""

    def decorate(make: Callable[..., Made]) -> Callable[..., Made]:
        kept = lru_cache(most)(torch.inference_mode(False)(make))  # so that training may use what inference made

        @wraps(make)
        def get(*values: Any) -> Made:
            return make(*values) if is_traced() else kept(*values)  # a graph keeps its own

        return get

    return decorate


def constant(values: Any, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A number or nested tuples of them, on the device of `like` and by default in its type."""
    return _uploaded(values, dtype or like.dtype, like.device)


@made_once(1024)
def _uploaded(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)
