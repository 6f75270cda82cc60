"""Sets of frame pairs, and the batches drawn from them."""

from tacitflow.datasets.sources import (
    catalog,  # noqa: F401 (they register the built-in types)
    footage,  # noqa: F401 (they register the built-in types)
)
