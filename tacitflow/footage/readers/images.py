"""Clips of one image file a frame."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise

import numpy as np

from tacitflow import storage
from tacitflow.footage.clip import Calibration, Clip, MapGrid, Stored, check_one_grid
from tacitflow.footage.naming.timeline import Timeline
from tacitflow.footage.planes import Planes
from tacitflow.footage.readers.image_files import read_still
from tacitflow.footage.readers.stack import STACK_SUFFIXES, Stack
from tacitflow.utils.errors import InputError


class Images(Clip):
    def __init__(self, name: str, urls: Sequence[str], planes: Planes, timeline: Timeline | None = None) -> None:
        self.url, self.name, self.urls, self._planes = urls[0], name, urls, planes
        self.timeline = timeline  # None if the names say nothing of time
        stems = [storage.stem(url) for url in urls]
        self._names = stems if len(set(stems)) == len(stems) else None

    def __len__(self) -> int:
        return len(self.urls)

    @property
    def files(self) -> Sequence[str]:
        return self.urls

    @property
    def calibration(self) -> Calibration:  # type: ignore[override]
        return self._first.calibration if self._first else Calibration()

    @property
    def map_grid(self) -> MapGrid | None:  # type: ignore[override]
        return self._first.map_grid if self._first else None

    @cached_property
    def _first(self) -> Stack | None:
        """The file that gives the scales. If it cannot be read, that is reported with its frame."""
        with suppress(InputError):
            if storage.suffix(self.url) in STACK_SUFFIXES:
                return Stack(self.url, self._planes)
        return None

    @property
    def runs(self) -> list[range]:
        breaks = self.timeline.breaks if self.timeline else []
        return [range(start, stop) for start, stop in pairwise([0, *breaks, len(self)])]

    def frame_name(self, place: int) -> str:
        return self._names[place] if self._names else super().frame_name(place)

    def moment(self, place: int) -> float:
        return self.timeline.moments[place] if self.timeline else place

    def elapsed(self, place: int) -> float:
        return self.timeline.elapsed[place] if self.timeline and self.timeline.elapsed else self.moment(place)

    def where(self, place: int) -> str:
        return self.urls[place]

    def read(self, places: Sequence[int]) -> Iterator[np.ndarray]:
        for url in (self.urls[place] for place in places):
            if storage.suffix(url) in STACK_SUFFIXES:
                if len(stack := Stack(url, self._planes)) > 1:
                    raise InputError(f"{url} is a stack of {len(stack)} frames among single ones; name it by itself.")
                check_one_grid(self, stack)
                yield from stack.read([0])
                continue
            yield read_still(url, self._planes)

    def stored(self, places: Sequence[int]) -> Iterator[Stored]:
        for place in places:
            is_stack = storage.suffix(self.urls[place]) in STACK_SUFFIXES
            yield from Stack(self.urls[place], self._planes).stored([0]) if is_stack else super().stored([place])
