"""The clips among a folder's image files, and the order that their names give."""

import re
from collections import defaultdict
from collections.abc import Sequence

from tacitflow import storage
from tacitflow.footage.images import Images
from tacitflow.footage.planes import Planes
from tacitflow.utils.errors import InputError

_TIME_LABEL = re.compile(r"(^|[^a-z])(t|tp|time|frame)[_-]?$")
_EXPOSURE = re.compile(r"(.*\d[_.-]?)([ab])")  # the two frames of a PIV pair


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
