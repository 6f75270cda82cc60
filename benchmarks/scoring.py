"""What the benchmarks share: pairs with ground truth, the score that the manual quotes, and a timer."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from tacitflow.datasets.sources.catalog import find_sets
from tacitflow.footage.dis import dis_flow
from tacitflow.formats.flow_files import read_flow
from tacitflow.formats.frames import read_frames
from tacitflow.inference.estimator import Estimate
from tacitflow.inference.evaluate import read_example
from tacitflow.inference.pictures import to_bytes

Labelled = tuple[np.ndarray, np.ndarray, np.ndarray]  # two frames and their true flow
Key = TypeVar("Key")


def real_pairs(root: str) -> dict[str, list[Labelled]]:
    """The KITTI, Sintel and Middlebury pairs with ground truth under `root`."""
    groups: dict[str, list[Labelled]] = {"kitti": [], "sintel": [], "middlebury": []}
    for each in find_sets(root):
        for name, group in groups.items():
            if each.labelled and each.name.startswith(name):
                examples = (read_example(pair, labelled=True) for pair in each.pairs)
                group += [(first, second, truth.flow) for first, second, truth in examples if truth]
    return {name: group for name, group in groups.items() if group}


def piv_pairs(folder: Path) -> list[Labelled]:
    """Files named as in the PIV data set of Cai et al. (2019)."""
    return [
        (*read_frames(*(str(truth).replace("flow.flo", f"img{n}.tif") for n in (1, 2))), read_flow(str(truth)))
        for truth in sorted(folder.glob("*_flow.flo"))
    ]


def kitti_pair(root: str) -> list[np.ndarray]:
    """As 8-bit RGB."""
    return [to_bytes(frame) for frame in real_pairs(root)["kitti"][0][:2]]


def errors(estimate: Estimate, pairs: Sequence[Labelled]) -> np.ndarray:
    return np.array([np.nanmean(np.linalg.norm(estimate(one, two) - flow, axis=-1)) for one, two, flow in pairs])


def show_score(label: str, estimate: Estimate | dict[str, np.ndarray], groups: dict[str, list[Labelled]]) -> float:
    """The geometric mean, over pairs, of the EPE over DIS's. In place of an estimator, it takes each group's errors."""
    ours = [errors(estimate, pairs) if callable(estimate) else estimate[name] for name, pairs in groups.items()]
    theirs = [errors(dis_flow, pairs) for pairs in groups.values()]
    score = float(np.exp(np.log(np.concatenate(ours) / np.concatenate(theirs)).mean()))
    rows = zip(groups, ours, theirs, strict=True)
    sets = (f"{name} {own.mean():.3f} (DIS {dis.mean():.3f})" for name, own, dis in rows)
    print(f"{label}: score {score:.3f}; EPE", ", ".join(sets), flush=True)
    return score


def median_seconds(calls: Mapping[Key, Callable[[], object]], turns: int = 15) -> dict[Key, float]:
    """They take turns, so that a busy machine slows all alike. One more turn comes first, to fill the caches."""
    seconds: dict[Key, list[float]] = {name: [] for name in calls}
    for _ in range(1 + turns):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(own[1:]) for name, own in seconds.items()}
