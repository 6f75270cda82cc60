"""Loading ahead in worker processes, which last exactly as long as their rank wants them.

torch's DataLoader does not fit. It waits for ever for a worker that is killed while it sends, its wait cannot be
given up, and its workers can abort as they exit. Ours are never forked from the rank: a library that has started
threads there, as FFmpeg does, would wait in the copy for threads that do not exist.
"""

import os
import pickle
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle, islice
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

import cv2
import torch

from tacitflow.storage import read_cache
from tacitflow.utils import plugin_modules
from tacitflow.utils.errors import InputError, TrainingStopped
from tacitflow.utils.workers import WorkerDied, fresh_processes
from tacitflow.utils.workers import workers as worker_processes

Key = TypeVar("Key")
Item = TypeVar("Item")

AHEAD = 2  # items for each worker
ASK_EVERY = 0.5  # seconds
PRELOADED = ["torch", "cv2", "pydantic"]  # imported once for all the workers of a rank

_check: Callable[[float], None] | None = None  # not a context variable, as autograd keeps a copy of those for good


@contextmanager
def while_waiting(check: Callable[[float], None]) -> Iterator[None]:
    """Within this block, `check` is told how many seconds a wait for an item has lasted. It raises to give up."""
    global _check
    before, _check = _check, check
    try:
        yield
    finally:
        _check = before


def load_ahead(
    read: Callable[[Key], Item], keys: Iterable[Key], workers: int, pin_for: torch.device | None = None
) -> Generator[Item, None, None]:
    """`read(key)` for each key, in order. Close it if it is left early. For a CUDA device, items are pinned."""
    pin_for = pin_for if pin_for and pin_for.type == "cuda" else None
    keys = iter(keys)
    with ExitStack() as stack:
        start = _in_processes(read, workers, pin_for, stack) if workers else _in_this_process(read, pin_for, stack)
        coming = deque(map(start, islice(keys, AHEAD * workers)))
        for key in keys:
            coming.append(start(key))
            yield _awaited(coming.popleft())
        while coming:
            yield _awaited(coming.popleft())


def check_sendable(value: object, name: str) -> bytes:
    """Refuses what cannot reach another process."""
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f"Cannot send {name} to another process ({error}); define its classes and functions at the top of a "
            "module, or train in one process with train.workers=0."
        ) from error


def _awaited(future: Future[Item]) -> Item:
    check, asked = _check, time.monotonic()
    while check and not wait([future], ASK_EVERY).done:
        check(time.monotonic() - asked)
    try:
        return future.result()
    except WorkerDied as death:
        raise TrainingStopped(f"A loader worker {death}; if memory ran out, lower train.workers.") from None


def _in_this_process(
    read: Callable[[Key], Any], pin_for: torch.device | None, stack: ExitStack
) -> Callable[[Key], Future[Any]]:
    """On demand. If the wait may be given up, in a thread that the process does not wait for at its exit."""
    thread = stack.enter_context(ThreadPool(1)) if _check else None

    def start(key: Key) -> Future[Any]:
        future: Future[Any] = Future()
        work = partial(_pinned, partial(read, key), pin_for)
        if thread:
            thread.apply_async(work, callback=future.set_result, error_callback=future.set_exception)
        else:
            future.set_result(work())
        return future

    return start


def _in_processes(
    read: Callable[[Key], Any], count: int, pin_for: torch.device | None, stack: ExitStack
) -> Callable[[Key], Future[Any]]:
    sent = check_sendable(read, "the data")
    set_up = partial(_set_up, sent, plugin_modules.imported, dict(os.environ), read_cache.active)
    pinning = stack.enter_context(ThreadPoolExecutor(1, "pinning"))
    # Strictly in turn, so that a worker meets the frames that it has decoded again.
    turns = cycle([stack.enter_context(worker_processes([set_up], fresh_processes(PRELOADED))) for _ in range(count)])

    def start(key: Key) -> Future[Any]:
        return next(turns)(key)

    return (lambda key: pinning.submit(_pinned, start(key).result, pin_for)) if pin_for else start


def _pinned(get: Callable[[], Any], device: torch.device | None) -> Any:
    if not device:
        return get()
    with torch.cuda.device(device):  # a new thread would start CUDA on the first GPU
        return get().pin_memory()


def _set_up(
    read: bytes, plugins: plugin_modules.Plugins, environment: dict[str, str], cache: read_cache.ReadCache | None
) -> Callable[..., Any]:
    os.environ.clear()  # it is that of the time when the first worker started
    os.environ.update(environment)
    torch.set_num_threads(1)  # the workers already fill the cores
    cv2.setNumThreads(0)
    read_cache.active = cache
    plugins.import_again()
    return pickle.loads(read)
