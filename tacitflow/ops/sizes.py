"""Comparing sizes, which are symbols in an export. torch 2.11 cannot compile `sym_min` and `sym_max` of ints."""

from typing import Any

import torch


def known(*sizes: object) -> bool:
    """Whether they are numbers. A branch on a symbol would bind the graph to the sizes that take it."""
    return not any(isinstance(each, torch.SymInt) for each in sizes)


def lesser(one: Any, two: Any) -> Any:
    return min(one, two) if isinstance(one, int) and isinstance(two, int) else torch.sym_min(one, two)


def greater(one: Any, two: Any) -> Any:
    return max(one, two) if isinstance(one, int) and isinstance(two, int) else torch.sym_max(one, two)
