"""The switch between the fast paths and their reference implementations."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

_plain = False


def reference_selected() -> bool:
    return _plain


def is_traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def plain_form_wanted() -> bool:
    """A compiler fuses the plain form by itself, so it needs no form that only saves calls."""
    return _plain or is_traced()


@contextmanager
def reference_ops(selected: bool = True) -> Iterator[None]:
    """Inside this block, every operation and model takes its straightforward form."""
    global _plain
    before, _plain = _plain, selected
    try:
        yield
    finally:
        _plain = before
