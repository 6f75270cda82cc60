"""Loading in worker processes, which last exactly as long as their rank wants them."""

import signal
import traceback
from collections.abc import Generator
from functools import partial
from multiprocessing import active_children
from typing import Any

import cv2
from torch.utils.data import DataLoader, Dataset

from tacitflow.storage import read_cache
from tacitflow.utils.errors import TrainingStopped
from tacitflow.utils.signals import STOP_SIGNALS


def loaded(dataset: Dataset[Any], workers: int, **options: Any) -> Generator[Any, None, None]:
    """What a DataLoader with these options gives. Close it if it is left early."""
    begin, others = partial(_begin, read_cache.active), set(active_children())
    items = iter(DataLoader(dataset, num_workers=workers, worker_init_fn=begin, **options))
    own = set(active_children()) - others
    try:
        yield from items
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # the workers end with the last reference to the loader's iterator
        if isinstance(error, TrainingStopped):  # from a worker, it comes wrapped in its traceback
            raise TrainingStopped(str(error).rpartition("TrainingStopped: ")[2].strip()) from None
        raise
    finally:
        del items
        for worker in own:  # torch ends a stuck one with SIGTERM, which ours ignore; Python's exit would wait for it
            worker.kill()
            worker.join()


def _begin(cache: read_cache.ReadCache | None, _worker: int) -> None:
    cv2.setNumThreads(0)  # the workers already fill the cores
    read_cache.active = cache
    for number in STOP_SIGNALS:  # a scheduler signals every process, and the rank still has a step to finish
        signal.signal(number, signal.SIG_IGN)
