"""Comparing sizes, which are symbols in an export. torch 2.11 cannot compile `sym_min` and `sym_max` of ints."""

from typing import Any

import torch


def lesser(one: Any, two: Any) -> Any:
    return min(one, two) if isinstance(one, int) and isinstance(two, int) else torch.sym_min(one, two)


def greater(one: Any, two: Any) -> Any:
    return max(one, two) if isinstance(one, int) and isinstance(two, int) else torch.sym_max(one, two)
