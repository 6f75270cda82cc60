"""Random values on a device: parameters that were drawn on the host, and noise that is made from a key."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

Value = Any  # a number or an array of C numbers as it was drawn, and N x C x 1 x 1 once it is `uploaded`

NOISE_KEYS = 2**24  # as many whole numbers as fp32 holds


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """The host does not wait for it."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


class Drawn(NamedTuple):
    """N records, which are nested tuples of one form, as a table. In a record, a vector must be an array."""

    form: tuple[Any, ...]  # a record with each value's size in its place
    table: np.ndarray  # N x C

    @classmethod
    def of(cls, records: Sequence[tuple[Any, ...]]) -> "Drawn":
        rows = [np.concatenate(list(_values(record)), axis=None, dtype=np.float64) for record in records]
        return cls(_filled(records[0], map(np.size, _values(records[0]))), np.stack(rows))

    def rows(self, which: slice | np.ndarray) -> "Drawn":
        return self._replace(table=self.table[which])

    def on_host(self) -> list[Any]:
        """The records, with every value as a flat array."""
        ends = np.cumsum(list(_values(self.form)))
        return [_filled(self.form, iter(np.split(row, ends))) for row in self.table]

    def uploaded(self, like: Tensor) -> Any:
        """One record of tensors, in a single upload."""
        table = upload(self.table.astype(np.float64 if like.dtype == torch.float64 else np.float32), like.device)
        return _filled(self.form, iter(table[..., None, None].split(list(_values(self.form)), dim=1)))


class Draw(NamedTuple):
    """How to draw one sample's record: `function(*arguments, rng)`. It is a value, so a loader can do it ahead."""

    function: Callable[..., tuple[Any, ...]]
    arguments: tuple[Hashable, ...]

    def __call__(self, source: "Randomness") -> Drawn:
        return source(self) if callable(source) else Drawn.of([self.function(*self.arguments, rng) for rng in source])


Randomness = Sequence[np.random.Generator] | Callable[[Draw], Drawn]  # a batch's `rngs`, or its `randomness`


def uploaded(records: Sequence[tuple[Any, ...]], like: Tensor) -> Any:
    return Drawn.of(records).uploaded(like)


def _values(record: tuple[Any, ...]) -> Iterator[Value]:
    for field in record:
        if isinstance(field, tuple):
            yield from _values(field)
        else:
            yield field


def _filled(record: Any, columns: Iterator[Any]) -> Any:
    fields = [_filled(field, columns) if isinstance(field, tuple) else next(columns) for field in record]
    return tuple(fields) if type(record) is tuple else type(record)(*fields)


def keyed_noise(keys: Tensor, shape: Sequence[int]) -> Tensor:
    """Standard normal noise of that shape for each of N whole numbers under `NOISE_KEYS`.

    A value is a hash of its key and its place, so it is the same in any batch.
    """
    bits = torch.arange(math.prod(shape), device=keys.device) + 256 * keys.reshape(-1, 1).long()
    for factor in (0x21F0AAAD, 0x735A2D97):  # they are under 2^31, so no product overflows
        bits = (bits ^ bits >> 15) * factor & 0xFFFFFFFF
    uniform = ((bits >> 9).to(keys.dtype) + (0.5 - 2**22)) / 2**22  # within (-1, 1)
    return (math.sqrt(2) * uniform.erfinv()).view(-1, *shape)
