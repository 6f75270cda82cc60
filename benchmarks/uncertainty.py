"""Whether a model's uncertainty finds its errors and states their size, and what it costs; as a table and a chart."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scoring import Labelled, kitti_pair, median_seconds, piv_pairs, real_pairs

from tacitflow import load
from tacitflow.inference.estimator import FlowEstimator

REMOVED = np.linspace(0, 0.9, 46)  # shares of the pixels
TENTH = 5  # the place of 0.1 among them


def measured(estimate: FlowEstimator, pair: Labelled) -> tuple[float, float, float, np.ndarray]:
    """The stated and the true error of a component, the EPE, and the sparsification curve over that of an oracle."""
    motion, known = estimate(pair[0], pair[1], uncertainty=True), np.isfinite(pair[2]).all(-1)
    stated, gaps = motion.uncertainty[known], (motion.flow - pair[2])[known].astype(float)
    errors = np.linalg.norm(gaps, axis=-1)
    kept = np.rint((1 - REMOVED) * len(errors)).astype(int)
    curves = [errors[np.argsort(order)].cumsum()[kept - 1] / kept / errors.mean() for order in (stated, errors)]
    return stated.mean(), np.abs(gaps).mean(), errors.mean(), np.stack(curves)


def share_of_tenth(curves: np.ndarray) -> str:
    ours, worst = 1 - (1 - REMOVED[TENTH]) * curves[:, TENTH]
    return f"the least trusted tenth holds {ours:.0%} of the error, and the worst tenth {worst:.0%}"


def chart(curves: dict[str, np.ndarray], path: str) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, (ours, oracle) in curves.items():
        (line,) = axes.plot(100 * REMOVED, ours, label=name)
        axes.plot(100 * REMOVED, oracle, ":", color=line.get_color())
    axes.set(xlabel="pixels removed, the least trusted first (%)", ylabel="EPE of the rest over EPE of all")
    axes.set(xlim=(0, 90), ylim=(0, 1))
    axes.grid(alpha=0.3)
    axes.legend(frameon=False, title="dotted: the worst first")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="data", help="the folder that holds KITTI, Sintel and Middlebury")
    parser.add_argument("--piv", type=Path, help="a folder of the particle pairs of Cai et al. (2019)")
    parser.add_argument("-m", "--model", help="weights (default: the built-in model)")
    parser.add_argument("--chart", metavar="PNG", help="also draw the sparsification curves")
    options = parser.parse_args()

    estimate, real = load(options.model), real_pairs(options.data)
    groups, curves = real | ({"particles": piv_pairs(options.piv)} if options.piv else {}), {}
    for name, pairs in groups.items():
        rows = [measured(estimate, pair) for pair in pairs]
        stated, true, epe, curves[name] = (np.mean(each, axis=0) for each in zip(*rows, strict=True))
        print(f"{name}: stated {stated:.3f} px, true {true:.3f} px (EPE {epe:.3f});", share_of_tenth(curves[name]))
    counts = [len(pairs) for pairs in real.values()]
    print("all real pairs:", share_of_tenth(np.average([curves[name] for name in real], axis=0, weights=counts)))

    first, second = kitti_pair(options.data)
    run = partial(estimate, first, second)
    plain, stating = median_seconds({"flow": run, "both": partial(run, uncertainty=True)}).values()
    print(f"it takes {stating / plain - 1:.0%} more time")
    if options.chart:
        chart(curves, options.chart)


if __name__ == "__main__":
    main()
