"""Segment files for all the frames of some data sets or footage, in shares that need not know of each other."""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch

from tacitflow import storage
from tacitflow.config.schema import CLASSICAL
from tacitflow.datasets.pairs import FilePair, listed
from tacitflow.datasets.segments import clip_name, file_name
from tacitflow.datasets.sources.catalog import every_set
from tacitflow.footage.clip import Clip
from tacitflow.footage.no_data import filled
from tacitflow.footage.planes import Planes
from tacitflow.footage.readers.images import Images
from tacitflow.formats.frames import write_picture
from tacitflow.segments.choice import open_segmenter
from tacitflow.segments.files import FOLDERS, FORMAT_VERSION, OVERLAYS, RECORD, Files, read_record
from tacitflow.segments.masks import Segmenter, Segments, overlay
from tacitflow.storage.clashes import check_outputs
from tacitflow.utils.console import Meter
from tacitflow.utils.errors import InputError

log = logging.getLogger(__name__)


class Frames(NamedTuple):
    clip: Clip
    names: list[str]  # of each frame's files


def find_frames(inputs: Sequence[str]) -> tuple[list[Frames], list[str]]:
    """Those of the data sets under each input; and the inputs with none, which are footage."""
    urls: dict[str, str] = {}
    footage = []
    for place in inputs:
        sets = [] if storage.is_file(place) else every_set(place)
        footage += [] if sets else [place]
        for each in sets:
            pairs = (pair for pair in listed(each.pairs) if isinstance(pair, FilePair))
            for url in (url for pair in pairs for url in (pair.first, pair.second)):
                if (other := urls.setdefault(file_name(url, each.roots), url)) != url:
                    raise InputError(f"{other} and {url} would share their segment files; rename one set's folder.")
    return [Frames(Images("frames", list(urls.values()), Planes()), list(urls))] if urls else [], footage


def clip_frames(clip: Clip) -> Frames:
    return Frames(clip, [clip_name(clip, place) for place in range(len(clip))])


@dataclass(frozen=True)
class Task:
    frames: list[Frames]
    out: str
    segmenter: str
    grid: int
    overlays: bool

    @property
    def record(self) -> dict[str, object]:
        grid = {} if self.segmenter == CLASSICAL else {"grid": self.grid}
        return {"format_version": FORMAT_VERSION, "segmenter": self.segmenter, **grid}

    def check(self) -> None:
        """A folder holds one segmenter's work."""
        if storage.is_file(self.out):
            raise InputError(f"{self.out} is a file; -o takes a folder.")
        clashes = sorted({*storage.listing(self.out).folders} & {*FOLDERS})
        if (earlier := read_record(self.out)) not in ({}, self.record):
            made = f"{earlier.get('segmenter')}" + f" with a grid of {earlier.get('grid')}" * ("grid" in earlier)
            raise InputError(f"{self.out} holds segments by {made}; ask for the same, or choose another -o.")
        if clashes and not earlier:
            raise InputError(f"{self.out} holds a {clashes[0]} folder that is not tacitflow's; choose another -o.")
        names = [name for each in self.frames for name in each.names]
        outputs = [url for name in names for url in Files.under(self.out, name).written]
        outputs += map(self._picture, names if self.overlays else ())
        check_outputs(outputs, (url for each in self.frames for url in each.clip.files))

    def run(self, device: torch.device, rank: int = 0, count: int = 1) -> Counter[str]:
        """One of `count` shares. Gives how many of its frames were `segmented`, `finished` before, or `unreadable`."""
        listing = cache(storage.listing)

        def exist(*urls: str) -> bool:
            return all(storage.name(url) in listing(storage.parent(url)).files for url in urls)

        def finished(name: str) -> bool:
            return exist(*Files.under(self.out, name).written)

        everything = ((clip, place, name) for clip, names in self.frames for place, name in enumerate(names))
        share = list(islice(everything, rank, None, count))
        todo = [
            each for each in share if not finished(each[2]) or (self.overlays and not exist(self._picture(each[2])))
        ]
        fresh = {name for *_, name in todo if not finished(name)}
        segmenter = open_segmenter(self.segmenter if fresh else CLASSICAL, device, self.grid)
        with storage.writing(storage.join(self.out, RECORD)) as draft:  # each share writes the same
            draft.write_text(json.dumps(self.record, indent=2) + "\n")

        tally = Counter(finished=len(share) - len(fresh))
        with Meter("segmenting", "frames", len(todo), shown=rank == 0) as meter:
            for name, frame in _read(todo):
                if isinstance(frame, InputError):
                    log.warning("Left a frame out: %s", frame)
                    tally["unreadable"] += 1
                else:
                    self._write(name, frame, segmenter if name in fresh else None)
                    tally["segmented"] += name in fresh
                meter.advance_aloud()
        return tally

    def _write(self, name: str, frame: np.ndarray, segmenter: Segmenter | None) -> None:
        """With no segmenter, just the overlay is missing."""
        files = Files.under(self.out, name)
        segments = segmenter(frame) if segmenter else Segments(files.read_ids(), files.read_objects())
        if segmenter:
            files.write(segments)
        if self.overlays:
            write_picture(self._picture(name), overlay(frame, segments))

    def _picture(self, name: str) -> str:
        return storage.join(self.out, OVERLAYS, name + ".jpg")


def _read(frames: list[tuple[Clip, int, str]]) -> Iterator[tuple[str, np.ndarray | InputError]]:
    for clip, group in groupby(frames, key=itemgetter(0)):
        _, places, names = zip(*group, strict=True)
        for name, stored in zip(names, clip.tolerant(places), strict=True):
            yield name, stored if isinstance(stored, InputError) else filled(clip.scale.apply(stored))
