"""Middlebury: the sequences whose ground truth is public."""

from functools import partial

from tacitflow import storage
from tacitflow.datasets.pairs import FilePair, read_plain_truth
from tacitflow.datasets.sources.numbered import consecutive


def middlebury_pairs(root: str) -> list[FilePair]:
    pairs = []
    for scene in storage.listing(storage.join(root, "other-data")).folders:
        for number, first, second in consecutive(storage.join(root, "other-data", scene)):
            truth = storage.join(root, "other-gt-flow", scene, f"flow{number:02d}.flo")
            pairs.append(FilePair(first, second, partial(read_plain_truth, truth) if storage.is_file(truth) else None))
    return pairs
