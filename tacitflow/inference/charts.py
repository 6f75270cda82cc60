"""The report's curves, laid out for SVG."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

LEFT, RIGHT, TOP, BOTTOM = 56, 388, 10, 190  # of the plot, in a 400 x 230 picture
MOST_POINTS = 200
HEADLINES = {"epe": "EPE", "teacher_gap": "Teacher gap", "misfit": "Misfit"}

Curve = list[tuple[float, float]]


class Chart(NamedTuple):
    title: str
    curves: list[Curve]  # one for each run, in the picture's coordinates
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def charts(runs: Sequence[Sequence[dict[str, Any]]]) -> list[Chart]:
    """From each run's lines of metrics: the headline figure of every validation set, then the loss."""
    keys = dict.fromkeys(key for lines in runs for line in lines for key in line)
    titles = {
        key: f"{HEADLINES[parts[-1]]} on {parts[1]}"
        for key, parts in ((key, key.split("/")) for key in keys)
        if parts[0] == "val" and parts[-1] in HEADLINES
    }
    found = {title: [_curve(lines, key) for lines in runs] for key, title in (titles | {"loss": "Loss"}).items()}
    return [_lay_out(title, curves) for title, curves in found.items() if any(curves)]


def _curve(lines: Sequence[dict[str, Any]], key: str) -> Curve:
    """A long one is averaged in stretches."""
    points = np.array([(line["step"], line[key]) for line in lines if line.get(key) is not None], float)
    return [tuple(part.mean(axis=0)) for part in np.array_split(points, MOST_POINTS) if len(part)]


def _lay_out(title: str, curves: list[Curve]) -> Chart:
    steps, values = np.array([point for curve in curves for point in curve]).T
    xs, ys = _ticks(0, max(steps.max(), 4)), _ticks(values.min(), values.max())

    def across(step: float) -> float:
        return round(float(np.interp(step, (xs[0], xs[-1]), (LEFT, RIGHT))), 1)

    def up(value: float) -> float:
        return round(float(np.interp(value, (ys[0], ys[-1]), (BOTTOM, TOP))), 1)

    placed = [[(across(step), up(value)) for step, value in curve] for curve in curves]
    return Chart(title, placed, [(across(x), f"{x:,.0f}") for x in xs], [(up(y), f"{y:.5g}") for y in ys])


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that enclose the range."""
    from matplotlib.ticker import MaxNLocator  # slow to import

    high = max(high, low + 1e-3 * abs(low), low + 1e-9)  # closer ticks would have the same label
    return list(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high))
