"""A run's writes: made at once on a local disk, and to a store in the background, through any outage."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tenacity

from tacitflow import storage
from tacitflow.utils.errors import InputError, TrainingStopped

log = logging.getLogger(__name__)

Changes = dict[str, bytes | None]  # by name within the folder; None removes the file

LONGEST_PAUSE = 5  # seconds between tries


class UploadQueue:
    """Records go first, then the files in subfolders, then weights, and nothing is removed until all are there.

    So a checkpoint is never ahead of its records or behind its weights, and an old one stays until a new one has come.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def send(self, changes: Changes) -> None:
        for name, content in sorted(changes.items(), key=_turn):
            url = storage.join(self.folder, name)
            storage.remove(url) if content is None else storage.write(url, content)
            self._sent(name, content)

    def _sent(self, name: str, content: bytes | None) -> None:
        pass

    def wait(self) -> bool:
        """Whether all has arrived."""
        return True


def _turn(change: tuple[str, bytes | None]) -> tuple[bool, ...]:
    name, content = change
    return content is None, name.endswith(".safetensors") and "/" not in name, "/" in name


class _Background(UploadQueue):
    """Only the newest content of each file waits, so an outage costs no more memory than the run folder holds."""

    def __init__(self, folder: str, patience: float) -> None:
        super().__init__(folder)
        self.patience, self.waiting, self.failure = patience, Changes(), ""
        self._change, self._closed = threading.Condition(), threading.Event()
        threading.Thread(target=self._work, daemon=True).start()

    def send(self, changes: Changes) -> None:
        with self._change:
            self.waiting |= changes
            self._change.notify_all()

    def wait(self) -> bool:
        with self._change:
            if not self._change.wait_for(lambda: not self.waiting, self.patience):
                self.patience = 0
            return not self.waiting

    def close(self) -> Changes:
        """Returns what has not arrived."""
        with self._change:
            self._closed.set()
            self._change.notify_all()
            return dict(self.waiting)

    def _work(self) -> None:
        pause, stop = tenacity.wait_exponential(max=LONGEST_PAUSE), tenacity.stop_when_event_set(self._closed)
        persist = tenacity.Retrying(wait=pause, stop=stop, retry_error_callback=lambda _: None)
        while not self._closed.is_set():
            persist(self._send_waiting)

    def _send_waiting(self) -> None:
        with self._change:
            self._change.wait_for(lambda: self.waiting or self._closed.is_set())
            changes = {} if self._closed.is_set() else dict(self.waiting)
        try:
            super().send(changes)
        except InputError as error:
            if not self.failure:
                log.warning("%s Training goes on, and the uploads will catch up.", error)
            self.failure = str(error)
            raise

    def _sent(self, name: str, content: bytes | None) -> None:
        if self.failure:
            self.failure = ""
            log.info("The store answers again.")
        with self._change:
            if self.waiting[name] is content:
                del self.waiting[name]
            self._change.notify_all()


@contextmanager
def open_uploads(folder: str, patience: float) -> Iterator[UploadQueue]:
    """At the end, uploads get `patience` seconds. What is still unsent is kept in the working folder."""
    if storage.is_local(folder):
        yield UploadQueue(folder)
        return
    uploads = _Background(folder, patience)
    try:
        try:
            yield uploads
        except KeyboardInterrupt:
            uploads.patience = 0
            raise
        finally:
            uploads.wait()
    finally:
        if unsent := {name: content for name, content in uploads.close().items() if content is not None}:
            refuge = Path(f"{storage.name(folder)}_unsent").absolute()
            UploadQueue(refuge.as_posix()).send(dict(unsent))
            raise TrainingStopped(
                f"Some files have not reached {folder}, whose last checkpoint stands; copy them there from {refuge}."
            )
