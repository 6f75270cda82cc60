"""What the terminal shows: log lines, and progress as a bar or, in a pipe or file, as plain lines."""

import errno
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from types import TracebackType
from typing import Self, TextIO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskProgressColumn, TextColumn

log = logging.getLogger("tacitflow")

SAY_EVERY = 10  # seconds
ASIDE = {"aside": True}  # a log line's `extra`, for news that stays off stdout


def say(line: object, stream: TextIO) -> None:
    """The work goes on if nobody reads any more: Ctrl-C ends `tee` too, and a run then still has a step to save."""
    try:
        print(line, file=stream, flush=True)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EIO):
            raise
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


class _Lines(logging.Handler):
    """Looks the streams up for each line, because a progress bar replaces them while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            say(f"warning: {record.getMessage()}", sys.stderr)
        else:
            say(record.getMessage(), sys.stderr if hasattr(record, "aside") else sys.stdout)


def show_log(shown: bool = True) -> None:
    """Print this process's news on stdout and its warnings on stderr."""
    log.handlers = [_Lines() if shown else logging.NullHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False


@contextmanager
def showing_log(shown: bool) -> Iterator[None]:
    """For a call from a program, whose own logging is as before afterwards. Warnings always show."""
    before = log.handlers, log.level, log.propagate
    show_log()
    log.handlers[0].setLevel(logging.INFO if shown else logging.WARNING)
    try:
        yield
    finally:
        log.handlers, level, log.propagate = before
        log.setLevel(level)


@contextmanager
def noted_warnings() -> Iterator[list[str]]:
    """The warnings that are logged within this block."""
    noted: list[str] = []

    class Noting(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            noted.append(record.getMessage())

    log.addHandler(handler := Noting(logging.WARNING))
    try:
        yield noted
    finally:
        log.removeHandler(handler)


class Meter:
    """Progress through a known number of items, or through so many `seconds`, with the rate and the time left."""

    def __init__(
        self, label: str, unit: str, total: int, done: int = 0, shown: bool = True, seconds: float = 0
    ) -> None:
        self.unit, self.total, self.done = unit, total, done
        self._seconds, self._spent = seconds, 0.0
        self._mark = (time.monotonic(), done)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn() if seconds else MofNCompleteColumn(),
            TextColumn("{task.fields[pace]}", markup=False),
            console=Console(soft_wrap=True),
            transient=True,
            disable=not (shown and sys.stdout.isatty()),
        )
        self._aloud, self._said = shown and self._bar.disable, time.monotonic()
        self._task = self._bar.add_task(label, total=seconds or total, completed=0 if seconds else done, pace="")

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def relabel(self, label: str) -> None:
        """Begin a stretch with a pace of its own."""
        self._mark = (time.monotonic(), self.done)
        self._bar.update(self._task, description=label)

    def advance(self, spent: float = 0) -> None:
        self.done, self._spent = self.done + 1, spent
        self._bar.update(self._task, completed=spent if self._seconds else self.done, pace=self.pace())

    def advance_aloud(self) -> None:
        """Where there is no bar, with a line now and then."""
        self.advance()
        if self._aloud and time.monotonic() - self._said > SAY_EVERY:
            log.info("%s: %d/%d, %s", self._bar.tasks[0].description, self.done, self.total, self.pace())
            self._said = time.monotonic()

    @property
    def rate(self) -> float:
        return (self.done - self._mark[1]) / max(time.monotonic() - self._mark[0], 1e-9)

    def pace(self) -> str:
        rate = self.rate
        left = timedelta(seconds=round((self.total - self.done) / rate)) if rate and not self._seconds else "?"
        left = timedelta(seconds=round(max(self._seconds - self._spent, 0))) if self._seconds else left
        return f"{rate:.3g} {self.unit}/s, {left} left"
