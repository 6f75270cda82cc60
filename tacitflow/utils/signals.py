"""The signals that ask a run to save and stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGUSR1")]


@dataclass
class StopRequest:
    number: int = 0  # of the signal


@contextmanager
def stop_requests(pass_on: Callable[[int], None] = lambda _: None, insistable: bool = True) -> Iterator[StopRequest]:
    """Within this block the signals are only noted. If `insistable`, a further Ctrl-C interrupts as usual."""
    request = StopRequest()

    def note(number: int, _frame: object) -> None:
        if request.number and number == signal.SIGINT and insistable:
            raise KeyboardInterrupt
        request.number = number
        pass_on(number)

    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def stop_signals_blocked() -> Iterator[None]:
    """They arrive after this block. A process that is started within it never gets them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
