"""Random values on a device: parameters that were drawn on the host, and noise that is made from a key."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

Value = Any  # a number or an array of C numbers as it was drawn, and N x C x 1 x 1 once it is `uploaded`

NOISE_KEYS = 2**24  # as many whole numbers as fp32 holds


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """The host does not wait for it."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def uploaded(records: Sequence[tuple[Any, ...]], like: Tensor) -> Any:
    """N nested tuples of one form as one such tuple of tensors, in a single upload. A vector must be an array."""
    rows = [list(_values(record)) for record in records]
    dtype = np.float64 if like.dtype == torch.float64 else np.float32
    table = upload(np.stack([np.concatenate(row, axis=None, dtype=dtype) for row in rows]), like.device)
    return _filled(records[0], iter(table[..., None, None].split([np.size(value) for value in rows[0]], dim=1)))


def _values(record: tuple[Any, ...]) -> Iterator[Value]:
    for field in record:
        if isinstance(field, tuple):
            yield from _values(field)
        else:
            yield field


def _filled(record: Any, columns: Iterator[Tensor]) -> Any:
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
