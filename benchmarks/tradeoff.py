"""Error against time per pair, for a model's presets, OpenCV's methods and RAFT; as a table and a chart."""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from matplotlib.figure import Figure
from scoring import kitti_pair, median_seconds, real_pairs, show_score

from tacitflow import load
from tacitflow.inference.estimator import Estimate
from tacitflow.inference.pictures import to_bytes
from tacitflow.models.network import PRESETS

YARDSTICK = ("DIS", "medium")
FARNEBACK: dict[str, Any] = {"pyr_scale": 0.5, "levels": 5, "winsize": 15, "iterations": 3, "poly_n": 5}

Name = tuple[str, str]  # a method and its preset


def classical() -> dict[Name, Estimate]:
    """Each takes two grey uint8 frames."""
    calls: dict[Name, Any] = {
        ("DIS", name): cv2.DISOpticalFlow.create(getattr(cv2, f"DISOPTICAL_FLOW_PRESET_{name.upper()}")).calc
        for name in ("ultrafast", "fast", "medium")
    }
    calls["Farneback", ""] = partial(cv2.calcOpticalFlowFarneback, **FARNEBACK, poly_sigma=1.2, flags=0)
    return {name: partial(call, flow=None) for name, call in calls.items()}


def grey(frame: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(to_bytes(frame), cv2.COLOR_RGB2GRAY)


def on_colours(estimate: Estimate) -> Estimate:
    return lambda first, second: estimate(grey(first), grey(second))


def chart(seconds: dict[Name, float], scores: dict[Name, float], path: str) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for method in dict.fromkeys(method for method, _ in scores):
        points = {name[1]: (1000 * seconds[name], scores[name]) for name in scores if name[0] == method}
        axes.plot(*zip(*points.values(), strict=True), "o-", label=method)
        for (preset, point), rise in zip(points.items(), cycle((7, -15))):
            axes.annotate(preset, point, xytext=(0, rise), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="ms for a KITTI pair", ylabel="error over that of DIS medium", ylim=(0, None))
    axes.margins(0.14)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False, loc="lower left")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="data", help="the folder that holds KITTI, Sintel and Middlebury")
    parser.add_argument("-m", "--model", help="weights of a tacit network (default: the built-in model)")
    parser.add_argument("--raft", metavar="PTH", help="a checkpoint of RAFT, to compare with")
    parser.add_argument("--chart", metavar="PNG", help="also draw the figures")
    options = parser.parse_args()

    networks: dict[Name, Estimate] = {("tacitflow", name): load(options.model, preset=name) for name in PRESETS}
    networks |= {(Path(options.raft).stem, "trained with labels"): load(options.raft)} if options.raft else {}
    theirs, pair, groups = classical(), kitti_pair(options.data), real_pairs(options.data)
    greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in pair]
    calls: dict[Name, Callable[[], object]] = {name: partial(each, *pair) for name, each in networks.items()}
    seconds = median_seconds(calls | {name: partial(each, *greys) for name, each in theirs.items()})
    scores = {}
    for name, estimate in {**networks, **{name: on_colours(each) for name, each in theirs.items()}}.items():
        label = f"{' '.join(name)}, {1000 * seconds[name]:.0f} ms, ratio {seconds[name] / seconds[YARDSTICK]:.2f}"
        scores[name] = show_score(label, estimate, groups)
    if options.chart:
        chart(seconds, scores, options.chart)


if __name__ == "__main__":
    main()
