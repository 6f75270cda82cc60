"""Pairs from folders of numbered frames."""

import re
from collections.abc import Iterator

from tacitflow import storage
from tacitflow.datasets.pairs import FilePair
from tacitflow.formats.frames import FRAME_SUFFIXES

MAX_DEPTH = 4
_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)")


def consecutive(folder: str) -> Iterator[tuple[int, str, str]]:
    """(number, frame, next frame) for names that differ only by one in their last number. No pair spans a gap."""
    frames = {}
    for name in storage.listing(folder).files:
        stem, dot, suffix = name.lower().rpartition(".")
        if dot + suffix in FRAME_SUFFIXES and (parts := _NUMBERED.fullmatch(stem)):
            frames[parts[1], parts[3], int(parts[2])] = storage.join(folder, name)
    for (before, after, number), frame in sorted(frames.items()):
        if following := frames.get((before, after, number + 1)):
            yield number, frame, following


def clip_pairs(folder: str, depth: int = MAX_DEPTH) -> list[FilePair]:
    """The pairs in a folder and in those below it. No pair spans two folders."""
    pairs = [FilePair(first, second) for _, first, second in consecutive(folder)]
    for child in storage.listing(folder).folders if depth else []:
        pairs += clip_pairs(storage.join(folder, child), depth - 1)
    return pairs
