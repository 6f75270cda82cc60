"""The networks of earlier releases. They are frozen: released weights depend on every number in this folder."""

from tacitflow.models.earlier import network  # noqa: F401 (it registers itself)
