"""Run `tacitflow fit`, then score its start, its result and each checkpoint against flow that it never saw."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import particles
import tifffile
import torch
from scoring import Labelled, real_pairs, show_score

from tacitflow import load
from tacitflow.cli import main as tacitflow
from tacitflow.footage.planes import Planes
from tacitflow.footage.search.finding import find_clips
from tacitflow.formats.frames import write_picture
from tacitflow.inference.estimator import FlowEstimator
from tacitflow.inference.pictures import to_bytes
from tacitflow.trainer.run.checkpoints import read_checkpoint
from tacitflow.trainer.run.folder import RunFolder

PARTICLE_FRAMES = 40


def particle_footage(folder: Path, noisy: bool) -> dict[str, list[Labelled]]:
    """A stack to fit, and pairs of other particles in the same flow to score."""
    scored = str(folder / ".scored.tif")
    for seed, path in enumerate((str(folder / "particles.tif"), scored)):
        tifffile.imwrite(path, particles.frames(PARTICLE_FRAMES, noisy, seed))
    (clip,), flow = find_clips([scored], Planes()), particles.true_flow()
    return {"particles": [(one.clip(0, 1), two.clip(0, 1), flow) for one, two in clip.pairs(clip.starts(1)[::5], 1)]}


def write_clips(folder: Path, groups: dict[str, list[Labelled]]) -> None:
    for name, pairs in groups.items():
        for number, pair in enumerate(pairs):
            for place in (0, 1):
                write_picture(str(folder / f"{name}_{number}/{place}.png"), to_bytes(pair[place]))


def show_ranking(run: Path, groups: dict[str, list[Labelled]]) -> None:
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    misfits = {line["step"]: line[key] for line in lines for key in line if key.endswith("/misfit")}
    misfits = {step: misfits[step] for step in RunFolder(str(run)).checkpoint_steps() if step in misfits}
    scores = []
    for step, misfit in misfits.items():
        checkpoint = read_checkpoint(RunFolder(str(run)).checkpoint_url(step))
        estimate = FlowEstimator(checkpoint.result.build().eval(), torch.device("cpu"))
        scores.append(show_score(f"step {step}, misfit {misfit:.4f}", estimate, groups))
    ranks = [np.argsort(np.argsort(values)) for values in (list(misfits.values()), scores)]
    print(f"Spearman's rank correlation of misfit and score: {np.corrcoef(ranks[0], ranks[1])[0, 1]:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags, such as --minutes, go to fit.")
    parser.add_argument("case", choices=("real", "particles", "noisy-particles"))
    parser.add_argument("--data", default="data", help="for real: the data sets to score on")
    parser.add_argument("--footage", help="for real: what to fit (default: the scored frames, without their flow)")
    parser.add_argument("--ranking", action="store_true", help="score every validated checkpoint too")
    parser.add_argument("--run-dir", type=Path, help="keep the run here")
    options, rest = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as temporary:
        frames, run = Path(temporary, "frames"), options.run_dir or Path(temporary, "run")
        frames.mkdir()
        if options.case == "real":
            write_clips(frames, groups := real_pairs(options.data))
        else:
            groups = particle_footage(frames, noisy=options.case != "particles")
        keep = ("--set", "train.keep_checkpoints=1000")
        tacitflow(["fit", options.footage or str(frames), "--run-dir", str(run), *keep, *rest])
        if options.ranking:
            show_ranking(run, groups)
        before = show_score("before", load(run / "first.safetensors"), groups)
        print(f"{1 - show_score('after', load(run), groups) / before:.1%} less error")


if __name__ == "__main__":
    main()
