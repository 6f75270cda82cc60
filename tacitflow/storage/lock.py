"""One process at a time in a local folder."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from tacitflow import storage
from tacitflow.utils.errors import InputError

log = logging.getLogger(__name__)


@contextmanager
def locked(folder: str, doing: str | None = None) -> Iterator[None]:
    """The lock ends with its process: filelock closes the copies that forked loader workers inherit."""
    with ExitStack() as held:
        try:
            if storage.is_local(folder):
                # A soft lock would outlive a killed run, and keep it from resuming on another machine.
                held.enter_context(filelock.FileLock(Path(folder, ".lock"), blocking=False, fallback_to_soft=False))
        except filelock.Timeout:
            doing = doing or f"training in {folder}"
            raise InputError(f"Another process is {doing}; stop it, or choose another folder.") from None
        except OSError as error:
            if error.filename:  # making the file failed, rather than locking it
                raise InputError(f"Cannot write in {folder}: {error.strerror}.") from error
            log.warning("%s cannot be locked (%s), so see that no other job uses it.", folder, error.strerror)
        yield
