"""Read by every Python process that the tests start. Collecting torch's objects is a third of its start and exit."""

import atexit
import gc
import os
import sys

gc.set_threshold(1_000_000)
if os.environ.get("TESTS_HIDE_TRITON"):  # as for a user without a GPU; torch would import it, and never use it
    sys.modules["triton"] = None
    atexit.register(gc.freeze)  # Triton would report the frozen objects as leaks
