"""MPI Sintel: the clean and final renders."""

from functools import partial
from typing import Literal

import numpy as np

from tacitflow import storage
from tacitflow.datasets.pairs import FilePair, Truth, read_mask
from tacitflow.datasets.sources.layouts import split_folder
from tacitflow.datasets.sources.numbered import consecutive
from tacitflow.formats.flow_files import read_flow

Subsplit = Literal["train", "val", "trainval"]

TRAIN_SCENES = {
    *("alley_1", "ambush_4", "ambush_6", "ambush_7", "bamboo_2", "bandage_2"),
    *("cave_2", "market_2", "market_5", "shaman_2", "sleeping_2", "temple_3"),
}
_TRUTH_SUFFIXES = {"flow": ".flo", "occlusions": ".png", "invalid": ".png"}


def render_pairs(root: str, render: str, subsplit: Subsplit = "trainval", split: str = "training") -> list[FilePair]:
    """The pairs of the `clean` or `final` render, with whatever ground truth there is."""
    folder, pairs = split_folder(root, split), []
    for scene in storage.listing(storage.join(folder, render)).folders:
        if subsplit != "trainval" and (scene in TRAIN_SCENES) != (subsplit == "train"):
            continue
        present = {kind: storage.listing(storage.join(folder, kind, scene)).files for kind in _TRUTH_SUFFIXES}
        for number, first, second in consecutive(storage.join(folder, render, scene)):
            names = {kind: f"frame_{number:04d}{suffix}" for kind, suffix in _TRUTH_SUFFIXES.items()}
            urls = {
                kind: storage.join(folder, kind, scene, names[kind]) for kind in names if names[kind] in present[kind]
            }
            pairs.append(FilePair(first, second, partial(_read_truth, **urls) if "flow" in urls else None))
    return pairs


def _read_truth(flow: str, occlusions: str | None = None, invalid: str | None = None) -> Truth:
    values = read_flow(flow)
    if invalid:
        values[read_mask(invalid, values)] = np.nan
    return Truth(values, ~read_mask(occlusions, values) if occlusions else None)
