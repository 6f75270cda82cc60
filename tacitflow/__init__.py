"""Train optical-flow networks without labels."""

from tacitflow.inference.estimator import load
from tacitflow.interface import fit
from tacitflow.version import __version__

__all__ = ["__version__", "fit", "load"]
