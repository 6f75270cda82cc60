"""Loading in worker processes, which last exactly as long as their rank wants them."""

import signal
from collections.abc import Generator
from functools import partial
from typing import Any

import cv2
from torch.utils.data import DataLoader, Dataset

from tacitflow.storage import read_cache
from tacitflow.utils.errors import TrainingStopped
from tacitflow.utils.signals import STOP_SIGNALS


def loaded(dataset: Dataset[Any], workers: int, **options: Any) -> Generator[Any, None, None]:
    """What a DataLoader with these options gives. Close it if it is left early."""
    items = iter(DataLoader(dataset, num_workers=workers, worker_init_fn=partial(_begin, read_cache.active), **options))
    try:
        yield from items
    except TrainingStopped as error:  # from a worker, it comes wrapped in its traceback
        raise TrainingStopped(str(error).rpartition("TrainingStopped: ")[2].strip()) from None
    finally:
        if workers:
            items._shutdown_workers()  # type: ignore[attr-defined]


def _begin(cache: read_cache.ReadCache | None, _worker: int) -> None:
    cv2.setNumThreads(0)  # the workers already fill the cores
    read_cache.active = cache
    for number in STOP_SIGNALS:  # a scheduler signals every process, and the rank still has a step to finish
        signal.signal(number, signal.SIG_IGN)
