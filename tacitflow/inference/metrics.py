"""Each pair's contribution to the benchmarks' metrics, and their totals.

A contribution is (sum, count). A metric that pools pixels counts pixels; one that averages images counts images.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from tacitflow.datasets.pairs import Truth
from tacitflow.datasets.sets import Benchmark
from tacitflow.footage.no_data import filled, has_data, scorable
from tacitflow.formats.frames import to_tensor
from tacitflow.ops.distances.census import census_distance
from tacitflow.ops.distances.ncc import ncc_distance
from tacitflow.ops.image.warp import lands_inside, warp

Tally = dict[str, tuple[float, int]]

ROUND_TRIP_WEIGHT = 0.1
NOISE = 2.0  # see ncc_distance
GAP_FLOOR = 1e-3  # px, so that a still pair cannot decide the geometric mean
GEOMETRIC = {"teacher_gap"}  # their contributions are logarithms
SINTEL_SPEEDS = {"s0_10": (0, 10), "s10_40": (10, 40), "s40": (40, np.inf)}


def truth_tally(flow: np.ndarray, truth: Truth, benchmark: Benchmark | None) -> Tally:
    """Errors of H x W x 2 flow at the ground truth's own size. Outlier rates are in per cent."""
    valid = np.isfinite(truth.flow).all(axis=-1)
    error = np.linalg.norm(flow[valid].astype(np.float64) - truth.flow[valid], axis=-1)
    speed = np.linalg.norm(truth.flow[valid].astype(np.float64), axis=-1)
    out = 100.0 * ~(error <= 3)  # written so that NaN counts as an outlier
    fl = out * ~(error <= 0.05 * speed)
    visible = None if truth.visible is None else truth.visible[valid]

    average = _pooled if benchmark == "sintel" else _per_image
    tally = {"epe": average(error), "fl": _per_image(fl), "epe_zero": average(speed)}
    if benchmark == "sintel":
        if visible is not None:
            tally |= {"epe_matched": _pooled(error[visible]), "epe_unmatched": _pooled(error[~visible])}
        for name, (slowest, fastest) in SINTEL_SPEEDS.items():
            tally[f"epe_{name}"] = _pooled(error[(speed >= slowest) & (speed < fastest)])
        return tally

    regions = {"": np.ones_like(error, bool)} | ({} if visible is None else {"_noc": visible})
    for suffix, region in regions.items():
        tally |= {f"epe{suffix}": _per_image(error[region]), f"fl{suffix}": _per_image(fl[region])}
        if benchmark == "kitti2012":
            tally[f"out{suffix}"] = _per_image(out[region])
        if benchmark == "kitti2015":
            tally[f"fl{suffix}_pooled"] = _pooled(fl[region])
            if truth.foreground is not None:
                tally[f"fl{suffix}_pooled_bg"] = _pooled(fl[region & ~truth.foreground[valid]])
                tally[f"fl{suffix}_pooled_fg"] = _pooled(fl[region & truth.foreground[valid]])
    return tally


def warp_tally(flow: np.ndarray, first: np.ndarray, second: np.ndarray) -> Tally:
    """How unlike frame 1 is to frame 2 warped by the flow, and by zero flow.

    Every pixel with data counts, here and in the misfit, so that calling a pixel occluded cannot improve the figures.
    """
    if not (counted := _counted(first, second)).any():
        return {}
    one, two, field = map(_whole, (first, second, flow))
    error = float(census_distance(one, warp(two, field))[counted].mean()) if _is_sound(flow, first) else np.nan
    return {"warp_error": (error, 1), "warp_error_zero": (float(census_distance(one, two)[counted].mean()), 1)}


def misfit_tally(flow: np.ndarray, backward: np.ndarray, first: np.ndarray, second: np.ndarray) -> Tally:
    """The same by correlation, plus how far the two flows disagree. The flows should not have seen these pixels."""
    if not (counted := _counted(first, second)).any():
        return {}
    one, two, field, back = map(_whole, (first, second, flow, backward))
    lands = lands_inside(field) * (warp(_whole(has_data(second)[..., None].astype(np.float32)), field) > 0.99)
    round_trip = ((field + warp(back, field)).norm(dim=1, keepdim=True).clamp(max=1) * lands)[counted].mean()
    warped, still = (ncc_distance(one, each, NOISE, known=counted)[counted].mean() for each in (warp(two, field), two))
    sound = _is_sound(flow, first) and _is_sound(backward, second)
    return {
        "misfit": (float(warped + ROUND_TRIP_WEIGHT * round_trip) if sound else np.nan, 1),
        "round_trip": (float(round_trip) if sound else np.nan, 1),
        "misfit_zero": (float(still), 1),
    }


def teacher_tally(flow: np.ndarray, label: np.ndarray) -> Tally:
    """The end-point error against a teacher's flow. Each pair counts by its relative change, however fast it is."""
    gaps = np.linalg.norm((flow - label)[has_data(label)], axis=-1)
    return {"teacher_gap": (float(np.log(gaps.mean(dtype=np.float64) + GAP_FLOOR)), 1)} if gaps.size else {}


def _counted(first: np.ndarray, second: np.ndarray) -> Tensor:
    return torch.from_numpy(scorable(has_data(first) & has_data(second)))[None, None]


def _whole(image: np.ndarray) -> Tensor:
    return to_tensor(filled(image))[None]


def _is_sound(flow: np.ndarray, frame: np.ndarray) -> bool:
    return bool(has_data(flow)[has_data(frame)].all())


def total(tallies: Iterable[Tally]) -> dict[str, float]:
    """The metrics of a set. One that no pixel contributes to is left out."""
    sums: Tally = {}
    for tally in tallies:
        for name, (value, count) in tally.items():
            before = sums.get(name, (0.0, 0))
            sums[name] = (before[0] + value, before[1] + count)
    means = {name: value / count for name, (value, count) in sums.items() if count}
    return {name: float(np.exp(mean)) if name in GEOMETRIC else mean for name, mean in means.items()}


def _pooled(values: np.ndarray) -> tuple[float, int]:
    return float(values.sum()), values.size


def _per_image(values: np.ndarray) -> tuple[float, int]:
    return (float(values.mean()), 1) if values.size else (0.0, 0)
