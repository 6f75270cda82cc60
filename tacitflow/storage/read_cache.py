"""Reading a run's data from a store: through a bounded cache on the local disk, and waiting out an outage."""

import socket
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import diskcache
import tenacity
from diskcache.core import MODE_BINARY

from tacitflow import storage
from tacitflow.storage.uploads import LONGEST_PAUSE
from tacitflow.utils.errors import InputError, TrainingStopped


@dataclass(frozen=True)
class ReadCache:
    folder: str | None
    limit: int  # bytes
    run: str  # no run sees another's entries, as the data may have changed in between
    patience: float  # seconds

    def read(self, url: str, start: int | None = None, end: int | None = None) -> bytes:
        key, content = f"{self.run} {url}" if start is end is None else f"{self.run}:{start}:{end} {url}", None
        with suppress(OSError, sqlite3.Error, diskcache.Timeout):  # a cache that fails only costs time
            content = _open(self.folder, self.limit).get(key) if self.limit else None
        if content is None:
            content = self._fetch(url, start, end)
            with suppress(OSError, sqlite3.Error, diskcache.Timeout):
                if self.limit:
                    _open(self.folder, self.limit).set(key, content)
        return content

    def _fetch(self, url: str, start: int | None, end: int | None) -> bytes:
        persist = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            wait=tenacity.wait_exponential(max=LONGEST_PAUSE),
            stop=tenacity.stop_after_delay(self.patience),
        )
        try:
            return persist(storage.read, url, start, end)
        except tenacity.RetryError as error:
            why = error.last_attempt.exception()
            raise TrainingStopped(f"Stopped after trying for {self.patience:g} seconds. {why}") from None


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, InputError) and not isinstance(error.__cause__, storage.LASTING)


class _BytesOnly(diskcache.Disk):
    """diskcache unpickles any row that asks for it, so whoever can write in the folder could run code here."""

    def get(self, key: Any, raw: bool) -> Any:
        return key

    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> Any:
        """None counts as a miss, after which the row is replaced."""
        return super().fetch(mode, filename, value, read) if mode == MODE_BINARY and filename else None


@cache
def _open(folder: str | None, limit: int) -> diskcache.Cache:
    shared = Path(folder).expanduser() if folder else storage.cache_folder()
    own = shared / socket.gethostname()  # SQLite cannot be shared between machines
    own.mkdir(0o700, parents=True, exist_ok=True)
    return diskcache.Cache(
        own, disk=_BytesOnly, size_limit=limit, eviction_policy="least-recently-used", disk_min_file_size=0
    )


active: ReadCache | None = None  # in this process


@contextmanager
def reading_through(read_cache: ReadCache) -> Iterator[None]:
    global active
    before, active = active, read_cache
    try:
        yield
    finally:
        active = before


def read(url: str, start: int | None = None, end: int | None = None) -> bytes:
    return (active.read if active and not storage.is_local(url) else storage.read)(url, start, end)
