"""Clips of one image file a frame, and the order that their names give."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import cv2
import numpy as np

from tacitflow import storage
from tacitflow.footage.clip import Clip
from tacitflow.footage.stack import TIFF_SUFFIXES, Planes, Stack
from tacitflow.formats.frames import read_image
from tacitflow.utils.errors import InputError

GAP = 1.5  # times the smallest step in the numbering; time stamps may vary by less
_TIME_LABEL = re.compile(r"(^|[^a-z])(t|tp|time|frame)[_-]?$")
_EXPOSURE = re.compile(r"(.*\d[_.-]?)([ab])")  # the two frames of a PIV pair


class Images(Clip):
    def __init__(self, name: str, urls: Sequence[str], planes: Planes, numbers: Sequence[int] = ()) -> None:
        self.url, self.name, self.urls, self._planes = urls[0], name, urls, planes
        steps = [after - before for before, after in pairwise(numbers)]
        smallest = min(steps, default=1)
        self._breaks = [place + 1 for place, step in enumerate(steps) if step > GAP * smallest]
        self._moments = list(accumulate((round(step / smallest) for step in steps), initial=0))
        stems = [storage.stem(url) for url in urls]
        self._names = stems if len(set(stems)) == len(stems) else None

    def __len__(self) -> int:
        return len(self.urls)

    @property
    def runs(self) -> list[range]:
        return [range(start, stop) for start, stop in pairwise([0, *self._breaks, len(self)])]

    def frame_name(self, place: int) -> str:
        return self._names[place] if self._names else super().frame_name(place)

    def moment(self, place: int) -> float:
        return self._moments[place] if len(self._moments) == len(self) else place

    def where(self, place: int) -> str:
        return self.urls[place]

    def read(self, places: Sequence[int]) -> Iterator[np.ndarray]:
        for url in (self.urls[place] for place in places):
            if storage.suffix(url) in TIFF_SUFFIXES:
                yield from Stack(url, self._planes).read([0])
                continue
            yield pick_channel(read_image(url, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH), self._planes.channel, url)


def pick_channel(rgb: np.ndarray, channel: int | None, url: str) -> np.ndarray:
    if channel is not None and channel >= rgb.shape[2]:
        raise InputError(f"{url} has 3 channels: pick one with --channel, from 0 to 2.")
    return rgb if channel is None else rgb[..., channel]


def sequences(folder_name: str, urls: Sequence[str], planes: Planes) -> list[Images]:
    """The clips among one folder's image files. If no names count, the files are one clip, in natural order."""
    found = _exposures(urls, planes) or _numbered(urls, planes)
    if len(found) == 1:
        found[0].name = folder_name
    elif found:
        for clip in found:
            clip.name = f"{folder_name}_{clip.name}"
    return found or ([Images(folder_name, sorted(urls, key=natural_order), planes)] if len(urls) > 1 else [])


def natural_order(url: str) -> list[str | int]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", url.lower()))]


def _exposures(urls: Sequence[str], planes: Planes) -> list[Images]:
    pairs = defaultdict(list)
    for url in sorted(urls, key=natural_order):
        if parts := _EXPOSURE.fullmatch(storage.stem(url).lower()):
            pairs[parts[1]].append(url)
    return [Images(storage.stem(both[0]), both, planes) for both in pairs.values() if len(both) == 2]


def _numbered(urls: Sequence[str], planes: Planes) -> list[Images]:
    """Names that differ only in their numbers. One number counts time; the others tell clips apart."""
    families: dict[tuple[str, ...], dict[tuple[int, ...], str]] = defaultdict(dict)
    for url in urls:
        parts = re.split(r"(\d+)", storage.stem(url).lower())
        family, numbers = families[tuple(parts[::2])], tuple(map(int, parts[1::2]))
        if numbers in family:
            raise InputError(f"{family[numbers]} and {url} are the same frame; choose with a pattern such as '*.png'.")
        family[numbers] = url
    clips = []
    for texts, family in sorted(families.items()):
        varying = [place for place, values in enumerate(zip(*family, strict=True)) if len(set(values)) > 1]
        if not varying:
            continue
        counter = ([place for place in varying if _TIME_LABEL.search(texts[place])] or varying)[-1]
        groups: dict[tuple[int, ...], dict[int, str]] = defaultdict(dict)
        for numbers, url in sorted(family.items()):
            groups[numbers[:counter] + numbers[counter + 1 :]][numbers[counter]] = url
        if len(groups) == len(family):  # all the numbers change together, as a count and a time stamp do
            groups = {(): {numbers[varying[0]]: url for numbers, url in sorted(family.items())}}
            groups = groups if len(groups[()]) == len(family) else {(): dict(enumerate(sorted(family.values())))}
        for frames in groups.values():
            if len(files := list(frames.values())) > 1:
                clips.append(Images(storage.stem(files[0]), files, planes, list(frames)))
    return clips
