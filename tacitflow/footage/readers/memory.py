"""Footage that a program holds as an array."""

from collections.abc import Iterator, Sequence

import numpy as np

from tacitflow.footage.clip import Clip
from tacitflow.footage.planes import Planes
from tacitflow.footage.readers.arrays.look import Look
from tacitflow.formats.frames import MOST_CHANNELS
from tacitflow.utils.errors import InputError


def array_axes(frames: np.ndarray) -> str:
    """Refuses what is not T x H x W or T x H x W x C."""
    channels = frames.shape[3] if frames.ndim == 4 else 1
    if frames.ndim not in (3, 4) or min(frames.shape[1:3]) <= MOST_CHANNELS or not channels or len(frames) < 2:
        raise InputError(f"Footage in an array must be T x H x W or T x H x W x C with T above 1, not {frames.shape}.")
    if frames.dtype.kind not in "biuf":
        raise InputError(f"Footage in an array must hold real numbers, not {frames.dtype}.")
    return "TYX" if frames.ndim == 3 else "TYXS" if channels in (3, 4) else "TYXC"


class ArrayClip(Clip):
    """It gives the frames that the same array would give as a file."""

    url = name = "the array"

    def __init__(self, frames: np.ndarray, planes: Planes) -> None:
        count = frames.shape[3] if array_axes(frames) != "TYX" else 1
        if (planes.channel or 0) >= count or (planes.channel is None and count not in (1, 3, 4)):
            raise InputError(
                f"The array has {count} channel{'s' * (count > 1)}: pick one with channel=, from 0 to {count - 1}."
            )
        channel = 0 if count == 1 else planes.channel
        self._frames = frames if frames.ndim == 3 or channel is None else frames[..., channel]
        self._nodata = planes.nodata

    def __len__(self) -> int:
        return len(self._frames)

    def read(self, places: Sequence[int]) -> Iterator[np.ndarray]:
        return (Look().shown(self._frames[place], self._nodata) for place in places)
