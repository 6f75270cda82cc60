"""Run `tacitflow fit`, then score its start and its result against flow that it never saw."""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
from fitting_cases import CASES, Groups
from scoring import errors, show_score

from tacitflow import load
from tacitflow.cli import main as tacitflow


def show_gain(run: Path, groups: Groups) -> float:
    """Gives the score."""
    weights = {"before": run / "first.safetensors", "after": run}
    found = {
        label: {name: errors(load(url), pairs) for name, pairs in groups.items()} for label, url in weights.items()
    }
    before, after = (show_score(label, own, groups) for label, own in found.items())
    ratios = np.concatenate([found["after"][name] / found["before"][name] for name in groups])
    print(f"{1 - after / before:.1%} less error; the worst pair has {ratios.max():.1%} of its error before", flush=True)
    return after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags, such as --minutes, go to fit.")
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the data sets or, for piv, its files")
    parser.add_argument("--footage", help="what to fit, in place of the case's frames")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, help="keep the frames and the runs here; work that is found there goes on")
    options, rest = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as temporary:
        out, scores = options.out or Path(temporary), []
        (frames := out / "frames").mkdir(parents=True, exist_ok=True)
        groups = CASES[options.case](frames, options.data)
        if not any(groups.values()):
            parser.error(f"{options.data} holds no pair with ground truth for the case {options.case}")
        for seed in options.seeds:
            run = out / f"seed_{seed}"
            tacitflow(["fit", options.footage or str(frames), "--run-dir", str(run), "--seed", str(seed), *rest])
            scores.append(show_gain(run, groups))
        print(f"score {statistics.mean(scores):.3f}, from {min(scores):.3f} to {max(scores):.3f}")


if __name__ == "__main__":
    main()
