"""`tacit`: a learned search of the whole frame, then local matching, then variational refinement."""

from tacitflow.models.tacit import network  # noqa: F401 (it registers itself)
