"""One process at a time in a local run folder."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tacitflow import storage
from tacitflow.utils.errors import InputError

log = logging.getLogger(__name__)


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """A POSIX record lock. It ends with its process, and loader workers do not inherit it as they would a `flock`."""
    if sys.platform == "win32" or not storage.is_local(folder):
        yield
        return
    import fcntl

    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        file = Path(folder, ".lock").open("ab")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}.") from error
    with file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise InputError(f"Another process is training in {folder}; stop it, or choose another folder.") from None
        except OSError as error:
            log.warning("%s cannot be locked (%s), so see that no other job uses it.", folder, error.strerror)
        yield
