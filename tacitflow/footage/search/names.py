"""The clips among a folder's image files, and the order that their names give."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from tacitflow import storage
from tacitflow.footage.naming.name_numbers import Column, columns, in_one_unit, split_name
from tacitflow.footage.naming.timeline import Gaps, Timeline
from tacitflow.footage.planes import Planes
from tacitflow.footage.readers.images import Images
from tacitflow.utils.errors import InputError

_EXPOSURE = re.compile(r"(.*\d[_.-]?)([ab])")  # the two frames of a PIV pair


def sequences(folder_name: str, urls: Sequence[str], planes: Planes, gaps: Gaps | None = None) -> list[Images]:
    """The clips among one folder's image files. If no names count, the files are one clip, in natural order."""
    found = [Images(storage.stem(both[0]), both, planes) for both in exposures(urls)]
    found = found or [Images(storage.stem(files[0]), files, planes, times) for files, times in series(urls, gaps)]
    if len(found) == 1:
        found[0].name = folder_name
    elif found:
        for clip in found:
            clip.name = f"{folder_name}_{clip.name}"
    return found or ([Images(folder_name, sorted(urls, key=natural_order), planes)] if len(urls) > 1 else [])


def natural_order(url: str) -> list[str | int]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", url.lower()))]


def family(url: str) -> tuple[str, ...]:
    """What the names of a series have in common."""
    return split_name(storage.stem(url))[0]


def exposures(urls: Sequence[str]) -> list[list[str]]:
    pairs = defaultdict(list)
    for url in sorted(urls, key=natural_order):
        if parts := _EXPOSURE.fullmatch(storage.stem(url).lower()):
            pairs[parts[1]].append(url)
    return [both for both in pairs.values() if len(both) == 2]


def series(urls: Sequence[str], gaps: Gaps | None = None) -> Iterator[tuple[list[str], Timeline]]:
    """Files whose names differ only in their numbers, in order of time."""
    families = defaultdict(list)
    urls = sorted(urls, key=natural_order)
    for url, stem in zip(urls, in_one_unit(list(map(storage.stem, urls))), strict=True):
        texts, numbers = split_name(stem)
        families[texts].append((url, numbers))
    for texts, members in sorted(families.items()):
        files, numbers_by_file = zip(*members, strict=True)
        varying = [column for column in columns(texts, numbers_by_file) if column.varies]
        if twins := next((rows for rows in _grouped(varying, len(files)) if len(rows) > 1), None):
            one, two = files[twins[0]], files[twins[1]]
            raise InputError(f"{one} and {two} are the same frame; choose with a pattern such as '*.png'.")
        for rows, times in _timelines(varying, len(files), gaps):
            yield [files[rows[place]] for place in times.order], times


def _timelines(varying: list[Column], count: int, gaps: Gaps | None) -> Iterator[tuple[list[int], Timeline]]:
    """One number counts time, and the others tell clips apart."""
    while numbers := [column for column in varying if not isinstance(column.values[0], bool)]:
        counter = max(reversed(numbers), key=lambda column: (column.is_time, not column.is_view))
        others = [column for column in varying if column is not counter]
        if len(set(counter.values)) == count:  # a stamp beside a running count names no clip
            others = [column for column in others if not column.is_stamp]
        groups = _grouped(others, count)
        if len(groups) == count:  # all the numbers change together, as a count and a time stamp do
            if not (counter.is_time and len(set(counter.values)) == count):
                varying = others
                continue
            groups = [list(range(count))]
        yield from ((rows, counter.timeline(rows, gaps)) for rows in groups if len(rows) > 1)
        return


def _grouped(by: Sequence[Column], count: int) -> list[list[int]]:
    groups: dict[tuple[Hashable, ...], list[int]] = defaultdict(list)
    for row in range(count):
        groups[tuple(column.values[row] for column in by)].append(row)
    return list(groups.values())
