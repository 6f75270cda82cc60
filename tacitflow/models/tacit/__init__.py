"""`tacit`: a small network with the matching built in, so that it only has to learn the corrections."""

from tacitflow.models.tacit.network import Tacit, TacitConfig

__all__ = ["Tacit", "TacitConfig"]
