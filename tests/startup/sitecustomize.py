"""Read by every Python process that the tests start. Collecting torch's objects is a third of its start and exit."""

import atexit
import gc

gc.set_threshold(1_000_000)
atexit.register(gc.freeze)
