"""Run `tacitflow fit`, then score its start, its result and each checkpoint against flow that it never saw."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import numpy as np
import torch
from fitting_cases import CASES, Groups
from scoring import errors, show_score

from tacitflow import load
from tacitflow.cli import main as tacitflow
from tacitflow.inference.estimator import estimator_of
from tacitflow.trainer.run.checkpoints import read_checkpoint
from tacitflow.trainer.run.folder import RunFolder

MEASURES = ("teacher_gap", "misfit")


def show_ranking(run: Path, groups: Groups) -> None:
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    logged = {line["step"]: {key.split("/")[-1]: line[key] for key in line} for line in lines if "loss" not in line}
    folder, scores = RunFolder(str(run)), {}
    for step in sorted(logged.keys() & folder.checkpoint_steps()):
        estimate = estimator_of(read_checkpoint(folder.checkpoint_url(step)).result, torch.device("cpu"))
        figures = ", ".join(f"{name} {logged[step][name]:.4f}" for name in MEASURES if name in logged[step])
        scores[step] = show_score(f"step {step}, {figures}", estimate, groups)
    for name in (name for name in MEASURES if name in logged[0]):
        ranks = [np.argsort(np.argsort(each)) for each in ([logged[step][name] for step in scores], [*scores.values()])]
        correlation = np.corrcoef(ranks[0], ranks[1])[0, 1]
        print(f"Spearman's rank correlation of {name} and the score, over {len(scores)} weights: {correlation:.2f}")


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
    parser.add_argument("--ranking", action="store_true", help="score every validated checkpoint too")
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
            flags = ("--run-dir", str(run), "--seed", str(seed), "--set", "train.keep_checkpoints=1000")
            tacitflow(["fit", options.footage or str(frames), *flags, *rest])
            if options.ranking:
                show_ranking(run, groups)
            scores.append(show_gain(run, groups))
        print(f"score {statistics.mean(scores):.3f}, from {min(scores):.3f} to {max(scores):.3f}")


if __name__ == "__main__":
    main()
