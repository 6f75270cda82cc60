"""The switch between the fast paths and their reference implementations."""

from collections.abc import Iterator
from contextlib import contextmanager

_plain = False


def reference_selected() -> bool:
    return _plain


@contextmanager
def reference_ops(selected: bool = True) -> Iterator[None]:
    """Inside this block, every operation and model takes its straightforward form."""
    global _plain
    before, _plain = _plain, selected
    try:
        yield
    finally:
        _plain = before
