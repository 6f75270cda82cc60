"""NumPy's .npy files. Only the header is parsed, so nothing is ever unpickled."""

from math import prod
from tokenize import TokenError
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from tacitflow import storage
from tacitflow.footage.readers.arrays.parts import Handles, Index, Part, Series, Shape, show_shape
from tacitflow.storage.ranges import RangedFile
from tacitflow.utils.errors import InputError

SMALLEST_SIDE = 8  # px; an array with a shorter side is a table, or has colours there


class _Array(NamedTuple):
    source: RangedFile
    offset: int
    shape: Shape
    fortran: bool
    dtype: np.dtype

    def take(self, handles: Handles, shape: Shape, index: Index) -> np.ndarray:
        if self.fortran:  # that is the transposed array in C order
            return self._replace(fortran=False).take(handles, shape[::-1], index[::-1]).T
        if isinstance(index[0], slice) and any(isinstance(each, int) for each in index):  # spread over the whole file
            if storage.is_local(self.source.url) and storage.size(self.source.url) < self.source.size:
                raise InputError(f"{self.source.url} is cut off.")
            return np.array(np.memmap(storage.local_copy(self.source.url), self.dtype, "r", self.offset, shape)[index])
        return handles.of(self.source).take(self.offset, shape, self.dtype, index)


def npy_series(url: str) -> list[Series]:
    array = _header(url)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{url} holds values of type {array.dtype}, and frames must be whole or real numbers.")
    if array.offset + prod(array.shape) * array.dtype.itemsize > array.source.size:
        raise InputError(f"{url} is cut off.")
    long = [size for size in array.shape if size != 1]
    if len(long) < 2 or 0 in long:
        raise InputError(f"{url} holds no frames: its shape is ({show_shape(array.shape)}).")
    # A short last axis is colour; two values a pixel are two channels, not grey and alpha.
    last = "" if len(long) == 2 or long[-1] >= SMALLEST_SIDE else "S" if long[-1] in (3, 4) else "C"
    names = iter(f"YX{last}".rjust(len(long), "Q"))
    axes = "".join("Q" if size == 1 else next(names) for size in array.shape)
    doubtful = len(long) == 3 and long[0] in (3, 4) and not last
    return [Series(storage.stem(url), [Part(array.shape, axes, array.dtype, array, doubtful=doubtful)], [url])]


def may_be_footage(url: str) -> bool:
    """Not a table, a list of objects, or a flow or its uncertainty as `predict` writes them."""
    array = _header(url)
    is_result = storage.stem(url).endswith("_uncertainty") or (len(array.shape) == 3 and array.shape[2] == 2)
    return array.dtype.kind in "biuf" and sum(size >= SMALLEST_SIDE for size in array.shape) >= 2 and not is_result


def _header(url: str) -> _Array:
    source = RangedFile(url)
    try:
        with source.open() as file:
            is_first = npy_format.read_magic(file) == (1, 0)
            header = (npy_format.read_array_header_1_0 if is_first else npy_format.read_array_header_2_0)(file)
            if min(header[0], default=0) < 0:
                raise ValueError("a negative length")
            return _Array(source, file.tell(), *header)
    except InputError:
        raise
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise InputError(f"{url} is cut off or is not a NumPy array.") from error
