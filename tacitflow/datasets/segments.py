"""Where a set's segments come from: files that mirror its frames, or the classical segmenter on the spot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from tacitflow import storage
from tacitflow.config.schema import CLASSICAL
from tacitflow.datasets.clip_pairs import ClipPair
from tacitflow.datasets.pairs import FilePair, Pair, Root, listed
from tacitflow.datasets.preparation import Prepared
from tacitflow.datasets.windows import WHOLE
from tacitflow.footage.clip import Clip
from tacitflow.footage.no_data import filled
from tacitflow.formats.frames import show_size
from tacitflow.segments.classical import classical_segments
from tacitflow.segments.files import OBJECT_SUFFIXES, Files
from tacitflow.utils.errors import InputError


def file_name(url: str, roots: Sequence[Root]) -> str:
    """What the segments of a frame's file are called in a folder of ours."""
    root = _root_of(url, roots)
    return storage.join(root.name, _within(url, root))


def clip_name(clip: Clip, place: int) -> str:
    return storage.join(clip.name, clip.frame_name(place))


def _root_of(url: str, roots: Sequence[Root]) -> Root:
    holding = [root for root in roots if url.startswith(root.folder + "/")]
    own = Root(storage.parent(url), storage.name(storage.parent(url)))
    return max(holding, key=lambda root: len(root.folder), default=own)


def _within(url: str, root: Root) -> str:
    return url.removeprefix(root.folder).lstrip("/").rpartition(".")[0]


@dataclass(frozen=True)
class SegmentSource:
    folder: str | None  # data.segments
    roots: Sequence[Root] = ()

    def files(self, pair: Pair) -> list[Files]:
        """Of its two frames; none if they are segmented on the spot, as generated ones always are."""
        if isinstance(pair, FilePair) and self.folder != CLASSICAL:
            return [self._mirror(url) for url in (pair.first, pair.second)]
        if isinstance(pair, ClipPair) and self.folder != CLASSICAL:
            return [self._ours(clip_name(pair.chunk.clip, place)) for place in (pair.first, pair.second)]
        return []

    def _ours(self, name: str) -> Files:
        return Files.under(self.folder, name) if self.folder else Files("", "")

    def _mirror(self, url: str) -> Files:
        root, ours = _root_of(url, self.roots), self._ours(file_name(url, self.roots))
        given = (
            storage.join(folder, _within(url, root)) if folder else "" for folder in (root.full_seg, root.key_objects)
        )
        return Files(*(theirs or own for theirs, own in zip(given, ours, strict=True)))

    def whole(self, pair: Pair, frames: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The ids of the pair's own frames."""
        files = self.files(pair)
        ids = [_within_pair(each.read_ids(), pair) for each in files]
        for each, own in zip(files, ids, strict=True):
            if own.shape != frames[0].shape[:2]:
                raise InputError(
                    f"{each.ids}.png is {show_size(own.shape)}, but its frame is {show_size(frames[0].shape)}."
                )
        return ids or [classical_segments(filled(frame)).ids for frame in frames]

    def ids(self, pair: Pair, prepared: Prepared) -> np.ndarray:
        """2 x H x W, on the crops."""
        files = self.files(pair)[:: -1 if prepared.swapped else 1]
        ids = [prepared.carry(_within_pair(each.read_ids(), pair), f"{each.ids}.png") for each in files]
        return np.stack(ids or [classical_segments(frame).ids for frame in prepared.crops])

    def objects(self, pair: Pair, prepared: Prepared) -> np.ndarray:
        """N x H x W, on the first crop."""
        if not (files := self.files(pair)):
            return classical_segments(prepared.crops[0]).objects
        masks = files[prepared.swapped].read_objects()
        return prepared.carry(_within_pair(masks, pair), files[prepared.swapped].objects) if len(masks) else masks

    def missing(self, pairs: Sequence[Pair], objects: bool) -> tuple[list[str], int]:
        """The absent files of ids, or of key objects, and how many are wanted. Unknown places are empty."""
        listing, suffixes = cache(storage.listing), OBJECT_SUFFIXES if objects else (".png",)
        stems = dict.fromkeys(files[objects] for pair in listed(pairs) for files in self.files(pair))

        def absent() -> Iterator[str]:
            for stem in stems:
                present = listing(storage.parent(stem)).files if stem else ()
                if not any(storage.name(stem) + suffix in present for suffix in suffixes):
                    yield stem and stem + " or ".join(suffixes)

        return list(absent()), len(stems)


def _within_pair(plane: np.ndarray, pair: Pair) -> np.ndarray:
    return plane[..., *(pair.window if isinstance(pair, ClipPair) else WHOLE)]
