"""Train optical-flow networks without labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tacitflow.utils.threads import shorten_spin_waits
from tacitflow.version import __version__

if TYPE_CHECKING:
    from tacitflow.inference.estimator import load
    from tacitflow.interface import fit

__all__ = ["__version__", "fit", "load"]

_HOMES = {"fit": "tacitflow.interface", "load": "tacitflow.inference.estimator"}

shorten_spin_waits()


def __getattr__(name: str) -> Any:
    """torch is imported on first use, so that the command line can import it faster."""
    if name not in _HOMES:
        raise AttributeError(f"module 'tacitflow' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
