"""Flow networks, and their weights files."""

from tacitflow.models import earlier, pwclite, raft, tacit, u2flow  # noqa: F401 (they register themselves)
