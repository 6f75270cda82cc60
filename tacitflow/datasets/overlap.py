"""Frames that a validation set shares with the training data, by name or as copies."""

import hashlib
from collections.abc import Sequence
from functools import cache

from tacitflow import storage
from tacitflow.datasets.pairs import FilePair, Pair, listed
from tacitflow.datasets.sets import PairSet

PROBE_BYTES = 1024


def shared_frames(train: Sequence[PairSet], validation: PairSet) -> tuple[int, int]:
    """How many of the validation set's frame files are also trained on, and how many it has."""
    held = _frame_files(validation.pairs)
    return len(_among(held, {url for each in train for url in _frame_files(each.pairs)})), len(held)


def shared_labelled_pairs(train: Sequence[PairSet], validation: PairSet) -> int:
    """How many of the validation set's pairs are among the train sets' that have ground truth."""
    held, trained = _labelled([validation]), _labelled(train)
    firsts = _among({pair.first for pair in held}, {pair.first for pair in trained})
    seconds = _among({pair.second for pair in held}, {pair.second for pair in trained})
    return sum(pair.first in firsts and pair.second in seconds for pair in held)


def _labelled(sets: Sequence[PairSet]) -> list[FilePair]:
    return [pair for each in sets for pair in listed(each.pairs) if isinstance(pair, FilePair) and pair.read_truth]


def _among(held: set[str], trained: set[str]) -> set[str]:
    """The held files that are trained on, or whose copies are.

    Copies are found by size, then by a probe from the middle, and only then by their digests. A store lists those,
    which saves a request for each file.
    """
    listing = cache(storage.listing)

    def size(url: str) -> int:
        return listing(storage.parent(url)).files.get(storage.name(url), 0)

    def probe(url: str) -> bytes:
        return storage.read(url, size(url) // 2, size(url) // 2 + PROBE_BYTES)

    def listed_digest(url: str) -> str | None:
        return listing(storage.parent(url)).md5.get(storage.name(url))

    def digest(url: str) -> str:
        return listed_digest(url) or hashlib.md5(storage.read(url), usedforsecurity=False).hexdigest()

    suspects, originals = {url for url in held - trained if size(url)}, trained
    for test in (size, probe, digest):
        if test is probe and any(map(listed_digest, suspects | originals)):
            continue
        fingerprint = cache(test)
        wanted = set(map(fingerprint, suspects))
        originals = {url for url in originals if wanted and fingerprint(url) in wanted}
        found = set(map(fingerprint, originals))
        suspects = {url for url in suspects if fingerprint(url) in found}
    return held & trained | suspects


def _frame_files(pairs: Sequence[Pair]) -> set[str]:
    return {url for pair in listed(pairs) if isinstance(pair, FilePair) for url in (pair.first, pair.second)}
