"""Flow networks, and their weights files."""

from tacitflow.models import generations, pwclite, raft  # noqa: F401 (they register themselves)
