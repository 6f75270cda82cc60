"""Sets of frame pairs, and the batches drawn from them."""

from tacitflow.datasets.sources import footage, recipes  # noqa: F401 (they register the built-in types)
from tacitflow.datasets.synthetic.hard import scenes  # noqa: F401 (so does this)
