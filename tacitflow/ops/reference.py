"""The switch between the fast paths and their reference implementations."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_plain = _batched = False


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


def sample_by_sample(tensor: Tensor) -> bool:
    """Whether to loop over a batch and branch on its values.

    On a CPU that skips work, and is faster. Any other device gets whole batches, of shapes that are known beforehand.
    """
    return (_plain or tensor.is_cpu) and not _batched


def known_to_be_empty(mask: Tensor) -> bool:
    """Whether work that applies only within the mask may be skipped. Only a CPU looks, and a graph never does."""
    return mask.is_cpu and not (_batched or is_traced()) and not mask.any()


@contextmanager
def batched_on_cpu() -> Iterator[None]:
    """Inside this block, a CPU works on whole batches as a GPU does, so that this path can be checked without one."""
    global _batched
    before, _batched = _batched, True
    try:
        yield
    finally:
        _batched = before
