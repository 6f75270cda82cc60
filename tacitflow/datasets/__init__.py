"""Sets of frame pairs, and the batches drawn from them."""

from tacitflow.datasets.sources import footage, recipes  # noqa: F401 (they register the built-in types)
