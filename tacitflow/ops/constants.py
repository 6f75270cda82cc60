"""Tensors that never change, made on each device once. They are shared, so never write to one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import Any, TypeVar

import torch
from torch import Tensor

from tacitflow.ops.reference import is_traced

Made = TypeVar("Made")

_in_export: dict[tuple[object, str], Any] | None = None


def made_once(most: int) -> Callable[[Callable[..., Made]], Callable[..., Made]]:
    """A decorator that keeps the `most` recent results of a function of hashable values, such as sizes and a device."""

    def decorate(make: Callable[..., Made]) -> Callable[..., Made]:
        kept = lru_cache(most)(torch.inference_mode(False)(make))  # so that training may use what inference made

        @wraps(make)
        def get(*values: Any) -> Made:
            if not is_traced():
                return kept(*values)
            if _in_export is None:  # a graph keeps its own, and a compiler merges them
                return make(*values)
            key = make, repr(values)  # a size that is a symbol has no hash
            if key not in _in_export:
                _in_export[key] = make(*values)
            return _in_export[key]

        return get

    return decorate


@contextmanager
def one_export() -> Iterator[None]:
    """Around one trace by torch's exporter, whose time grows with every operation. Each tensor is made once in it."""
    global _in_export
    _in_export = {}
    try:
        yield
    finally:
        _in_export = None


def constant(values: Any, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A number or nested tuples of them, on the device of `like` and by default in its type."""
    return _uploaded(values, dtype or like.dtype, like.device)


@made_once(1024)
def _uploaded(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)
