"""A file that tells a failure to read it from damage in it."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast


class _Watched(io.RawIOBase):
    def __init__(self, file: Any, name: str, explain: Callable[[Exception], Exception]) -> None:
        self._file, self.name, self._explain = file, name, explain
        self.failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def read(self, size: int = -1) -> bytes:
        if self.failure is None:
            try:
                return self._file.read(size)
            except Exception as error:  # each store has exceptions of its own
                self.failure = self._explain(error)
        raise self.failure

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        content = self.read(len(view))
        view[: len(content)] = content
        return len(content)


@contextmanager
def watched(file: Any, name: str, explain: Callable[[Exception], Exception]) -> Iterator[BinaryIO]:
    """Decoders take a failed read for damage or for the end. So it fails all later reads, and the block too."""
    own = _Watched(file, name, explain)
    try:
        yield cast(BinaryIO, own)
    except Exception:
        if own.failure is None:
            raise
    if own.failure:
        raise own.failure
