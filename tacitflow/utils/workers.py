"""Processes that each set up one function, and answer calls of it.

`ProcessPoolExecutor` does not fit: it cannot end a busy process, and hangs if one is killed while it sends a result.
This module imports little, so that a new process soon ignores Ctrl-C.
"""

import multiprocessing
import pickle
import signal
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from typing import Any

from tacitflow.utils.collector import lasting_imports
from tacitflow.utils.console import show_log
from tacitflow.utils.errors import CommandError
from tacitflow.utils.signals import STOP_SIGNALS

SetUp = Callable[[], Callable[..., Any]]
Idle = SimpleQueue[tuple[BaseProcess, Connection]]


class WorkerDied(CommandError):
    """Its message says how, as the end of a sentence."""


@contextmanager
def workers(set_ups: Sequence[SetUp]) -> Iterator[Callable[..., Future[Any]]]:
    """A process for each set-up, and what hands a call to the next one that is free.

    They must write nothing, because they are killed at the end of the block.
    """
    context, idle = multiprocessing.get_context("spawn"), Idle()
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
        process.join()
        code = process.exitcode or 0
        raise WorkerDied(f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}") from None
    finally:
        idle.put((process, pipe))
    if isinstance(answer, Exception):
        raise answer
    return answer


def _serve(pipe: Connection, set_up: bytes) -> None:
    for number in STOP_SIGNALS:  # a terminal or a scheduler sends them to all, and the parent decides when to stop
        signal.signal(number, signal.SIG_IGN)
    show_log()
    with lasting_imports():
        function = _outcome(lambda: pickle.loads(set_up)())
    with suppress(EOFError, OSError):  # the parent is gone
        while True:
            arguments = pipe.recv()
            pipe.send(function if isinstance(function, Exception) else _outcome(function, *arguments))


def _outcome(function: Callable[..., Any], *arguments: Any) -> Any:
    """Its result, or its error."""
    try:
        return function(*arguments)
    except Exception as error:
        error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        return error
