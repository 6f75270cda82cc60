"""A local draft that grows by one record of fixed length for each pair, so that its size tells how far it got."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Records:
    path: Path
    shape: tuple[int, ...]
    dtype: str
    offset: int = 0  # bytes ahead of the first record

    @property
    def length(self) -> int:
        """Of one record, in bytes."""
        return int(np.prod(self.shape)) * np.dtype(self.dtype).itemsize

    def count(self) -> int:
        return max(self.path.stat().st_size - self.offset, 0) // self.length if self.path.exists() else 0

    def write(self, index: int, record: np.ndarray) -> None:
        """It is on the disk when this returns, so no count of finished pairs is ever ahead of it."""
        assert record.shape == self.shape
        self.path.touch()
        with self.path.open("r+b") as file:
            file.seek(self.offset + index * self.length)
            file.write(np.ascontiguousarray(record, self.dtype).data)
            file.flush()
            os.fsync(file.fileno())

    def read(self, count: int) -> Iterator[np.ndarray]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for _ in range(count):
                yield np.frombuffer(file.read(self.length), self.dtype).reshape(self.shape)
