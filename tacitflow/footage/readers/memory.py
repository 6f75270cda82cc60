"""Footage that a program holds as an array, or gives frame by frame."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch

from tacitflow.footage.clip import FRAMES_SAMPLED, Clip
from tacitflow.footage.intensity import Scale, find_scale
from tacitflow.footage.planes import Planes
from tacitflow.footage.readers.arrays.look import Look
from tacitflow.formats.frames import MOST_CHANNELS
from tacitflow.utils.errors import InputError

ENDLESS = 10**15  # frames


def as_array(frames: Any) -> np.ndarray:
    """What a masked array hides has no data."""
    if isinstance(frames, torch.Tensor):
        return frames.numpy(force=True)
    values = np.ma.asanyarray(frames)
    return values.astype(np.result_type(values, np.float32)).filled(np.nan) if np.ma.is_masked(values) else values.data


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


class Stream(Clip):
    """Frames from an iterator, which may never end. The first few set the scale, and only those can be read twice."""

    url = name = "the generator"

    def __init__(self, frames: Iterator[Any], planes: Planes) -> None:
        self._rest = (
            next(ArrayClip(np.broadcast_to(each, (2, *each.shape)), planes).read([0])) for each in map(as_array, frames)
        )
        self._first = list(islice(self._rest, FRAMES_SAMPLED))
        self._taken = len(self._first)
        if self._taken < 2:
            raise InputError("Flow needs two frames, and the generator gave fewer.")

    def __len__(self) -> int:
        return len(self._first) if len(self._first) < FRAMES_SAMPLED else ENDLESS

    @cached_property
    def scale(self) -> Scale:
        return find_scale((self._within_mask(*each) for each in enumerate(self._first)), self.url)

    def read(self, places: Sequence[int]) -> Iterator[np.ndarray]:
        for place in places:
            if place < len(self._first):
                yield self._first[place]
                continue
            if place < self._taken:
                raise InputError(
                    f"A generator is read once, so the reference must be among its first {FRAMES_SAMPLED} frames."
                )
            frame, self._taken = next(islice(self._rest, place - self._taken, None), None), place + 1
            if frame is None:
                return
            yield frame

    def starts(self, stride: int) -> Sequence[int]:  # type: ignore[override]
        return range(len(self) - stride)

    def pairs(self, starts: Sequence[int], stride: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """All of them."""
        held: deque[np.ndarray] = deque(maxlen=stride)
        for place, frame in enumerate(self.scaled(range(len(self)))):
            if place >= stride:
                self.check_sizes(place - stride, held[0], place, frame)
                yield held[0], frame
            held.append(frame)
