"""Clips made of other clips' frames."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tacitflow.footage.clip import Clip


class Frame(NamedTuple):
    clip: Clip
    place: int

    def __str__(self) -> str:
        return self.clip.where(self.place)


class Spliced(Clip):
    """The places of any one clip's frames must rise. With no `moments`, these are double frames."""

    def __init__(
        self,
        name: str,
        frames: Sequence[Frame],
        moments: Sequence[float] | None = None,
        breaks: Sequence[int] = (),
        seconds: Sequence[float] | None = None,
    ) -> None:
        self.name, self.frames, self._moments, self._seconds = name, frames, moments, seconds
        self.parts = list(dict.fromkeys(frame.clip for frame in frames))
        first = self.parts[0]
        self.url, self.rate, self.calibration = first.url, first.rate, first.calibration
        self.seeks_slowly = any(part.seeks_slowly for part in self.parts)
        self.double_frames = moments is None
        self._breaks = range(2, len(frames), 2) if self.double_frames else breaks
        self._names = _unique([clip.frame_name(place) for clip, place in frames]) or _unique(
            [f"{clip.name}_{clip.frame_name(place)}" for clip, place in frames]
        )

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def files(self) -> Sequence[str]:
        return list(dict.fromkeys(url for part in self.parts for url in part.files))

    @property
    def runs(self) -> list[range]:
        return [range(start, stop) for start, stop in pairwise([0, *self._breaks, len(self)])]

    def frame_name(self, place: int) -> str:
        return self._names[place] if self._names else super().frame_name(place)

    def moment(self, place: int) -> float:
        return place if self._moments is None else self._moments[place]

    def seconds(self, place: int) -> float | None:
        return self._seconds[place] if self._seconds else None

    def where(self, place: int) -> str:
        return str(self.frames[place])

    def read(self, places: Sequence[int]) -> Iterator[np.ndarray]:
        """Each part is read in one pass, and is open only from its first frame to its last."""
        frames, wanted = [self.frames[place] for place in places], defaultdict(list)
        for clip, place in frames:
            wanted[clip].append(place)
        readers: dict[Clip, Iterator[np.ndarray]] = {}
        for clip, place in frames:
            if place == wanted[clip][0]:
                readers[clip] = clip.read(wanted[clip])
            yield next(readers.pop(clip) if place == wanted[clip][-1] else readers[clip])


def frames_of(clip: Clip) -> list[Frame]:
    return [Frame(clip, place) for place in range(len(clip))]


def _unique(names: list[str]) -> list[str] | None:
    return names if len({name.lower() for name in names}) == len(names) else None
