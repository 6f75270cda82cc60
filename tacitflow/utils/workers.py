"""Processes that each set up one function, and answer calls of it.

`ProcessPoolExecutor` does not fit: it cannot end a busy process, and hangs if one is killed while it sends a result.
This module imports little, so that a new process soon ignores Ctrl-C.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import ForkingPickler
from queue import SimpleQueue
from typing import Any

from tacitflow.utils.collector import lasting_imports
from tacitflow.utils.console import show_log
from tacitflow.utils.errors import CommandError
from tacitflow.utils.signals import STOP_SIGNALS, stop_signals_blocked

LAST_MOMENTS = 10  # seconds from the closing of a process's pipe to its end

SetUp = Callable[[], Callable[..., Any]]
Idle = SimpleQueue[tuple[BaseProcess, Connection]]


class WorkerDied(CommandError):
    """Its message says how, as the end of a sentence."""


def fresh_processes(preloaded: Sequence[str]) -> str:
    """The start method of processes that inherit no threads. On Linux, a server that has imported these forks them.

    A scheduler signals every process of a job, so the processes that `multiprocessing` keeps for itself are deaf to it.
    """
    if sys.platform != "linux":
        return "spawn"
    forkserver.set_forkserver_preload(list(preloaded))
    for helper in (resource_tracker, forkserver):
        with stop_signals_blocked():
            helper.ensure_running()
    return "forkserver"


def end_with_parent() -> None:
    """From now on, whatever this process is doing."""

    def watch(parent: BaseProcess) -> None:
        parent.join()
        os._exit(1)

    if parent := multiprocessing.parent_process():
        threading.Thread(target=watch, args=(parent,), daemon=True).start()


@contextmanager
def workers(set_ups: Sequence[SetUp], start_method: str = "spawn") -> Iterator[Callable[..., Future[Any]]]:
    """A process for each set-up, and what hands a call to the next one that is free.

    They must write nothing, because they are killed at the end of the block.
    """
    context: Any = multiprocessing.get_context(start_method)
    idle = Idle()
    with ExitStack() as ending, ThreadPoolExecutor(len(set_ups), "caller") as callers, ExitStack() as killing:
        for set_up in set_ups:
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, pickle.dumps(set_up)), daemon=True)
            ending.enter_context(ours)
            with theirs:  # once only the process holds that end, either side sees the other's death
                process.start()
            killing.callback(process.kill)
            ending.callback(process.join)
            idle.put((process, ours))
        yield partial(callers.submit, _call, idle)


def _call(idle: Idle, *arguments: Any) -> Any:
    process, pipe = idle.get()
    try:
        pipe.send(arguments)
        answer = pipe.recv()
    except (EOFError, OSError):
        process.join(LAST_MOMENTS)
        if (code := process.exitcode) is None:  # the fault is this process's own
            raise
        raise WorkerDied(f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}") from None
    finally:
        idle.put((process, pipe))
    if isinstance(answer, Exception):
        raise answer
    return answer


def _serve(pipe: Connection, set_up: bytes) -> None:
    for number in STOP_SIGNALS:  # a terminal or a scheduler sends them to all, and the parent decides when to stop
        signal.signal(number, signal.SIG_IGN)
    end_with_parent()
    show_log()
    with lasting_imports():
        function = _outcome(lambda: pickle.loads(set_up)())
    with suppress(EOFError, OSError):  # the parent is gone
        while True:
            arguments = pipe.recv()
            pipe.send_bytes(_packed(function if isinstance(function, Exception) else _outcome(function, *arguments)))


def _packed(answer: Any) -> memoryview:
    """Tensors go into shared memory, which may be full; and not every error survives pickling."""
    try:
        packed = ForkingPickler.dumps(answer)
        if isinstance(answer, Exception):
            pickle.loads(packed)
        return packed
    except Exception as error:
        if isinstance(answer, Exception):
            return ForkingPickler.dumps(RuntimeError("".join(traceback.format_exception_only(answer))))
        advice = "if shared memory is full, enlarge /dev/shm (in Docker, with --shm-size) or use fewer workers"
        return ForkingPickler.dumps(CommandError(f"A worker cannot hand over its result ({error}); {advice}."))


def _outcome(function: Callable[..., Any], *arguments: Any) -> Any:
    """Its result, or its error."""
    try:
        return function(*arguments)
    except Exception as error:
        error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        return error
