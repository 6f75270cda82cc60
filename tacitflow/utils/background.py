"""Reading and writing while the calling thread computes."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar

Item = TypeVar("Item")

_END: Any = object()


class Background:
    """One thread does all that it is given, in order, since not every file system allows two at once.

    Without `threaded`, the caller does it on the spot.
    """

    def __init__(self, threaded: bool = True) -> None:
        self._thread = ThreadPoolExecutor(1, "files") if threaded else None
        self._last: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._thread:
            self._thread.shutdown(cancel_futures=isinstance(error, KeyboardInterrupt))

    def ahead(self, items: Iterator[Item], count: int) -> Iterator[Item]:
        """The same items, of which `count` are made before their turn. An error too waits for its turn."""
        if not self._thread:
            yield from items
            return
        coming = deque(self._thread.submit(next, items, _END) for _ in range(count))
        while (item := coming.popleft().result()) is not _END:
            coming.append(self._thread.submit(next, items, _END))
            yield item

    def behind(self, work: Callable[[], None]) -> None:
        """It begins once the work before it has succeeded; otherwise that work's error is raised here."""
        self._check()
        if self._thread:
            self._last = self._thread.submit(work)
        else:
            work()

    def wait(self) -> None:
        """Until the thread has nothing left to do, so that the caller may use the files."""
        self.behind(lambda: None)
        self._check()

    def _check(self) -> None:
        last, self._last = self._last, None
        if last:
            last.result()
