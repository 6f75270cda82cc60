"""Train a published recipe from random weights on small crops of real frames, and score it on other KITTI scenes."""

import argparse
import json
import math
import sys
from pathlib import Path
from typing import Any, NamedTuple

import takeoff_data
import torch
from matplotlib.figure import Figure

from tacitflow import load
from tacitflow.cli import main as tacitflow
from tacitflow.config.layers import read_layers
from tacitflow.inference.evaluate import evaluate
from tacitflow.trainer.run.folder import RunFolder
from tacitflow.utils.ranks import Ranks

TARGET = 0.4  # of zero flow's EPE
SCORED_AT = (128, 384)  # the size to which a held-out pair is shrunk; its flow is scored at full size
EPOCH = 50  # steps
LATER = 10**6  # the epoch of a stage that never starts

Settings = dict[str, Any]

SCHEDULE = read_layers("base_kitti")[0].values["train"]["lr_scheduler"]


def falling(start: int, steps: int) -> Settings:
    """From the recipes' constant rate to zero, so that a comparison does not hang on the last few samples."""
    peak = {"max_lr": 2e-4, "pct_start": start / (start + steps)}
    return {"train.lr_scheduler": SCHEDULE | {"params": SCHEDULE["params"] | peak}}


SMALL: Settings = {
    "data": {"type": "takeoff", "train_shape": None, "test_shape": [64, 192], "segments": "classical"},
    "train": {"epoch_size": EPOCH, "batch_size": 1, "workers": 0, "lr_scheduler": None, "validate_first": True},
    "train.print_freq": EPOCH,
    "train.save_iter": 5 * EPOCH,
    "train.val_epoch_size": 5,
    "train.stage1.epoch": LATER,
}
ENLARGED: Settings = {
    "data": {"size": [64, 64], "widths": [3072, 3072], "shift": [3, 6], "zoom": 0, "tries": 20},
    "data.sources": ["raw", "multiview"],
    "train.batch_size": 2,
}
MIXED: Settings = {"data": {"size": [64, 64], "widths": [256, 2048], "tries": 4}, "train.batch_size": 2}
FAR: Settings = {
    "data": {"widths": [300, 512], "shift": [0, 16], "zoom": 0.35, "sources": ["raw", "multiview", "sintel"]},
    "data.test_shape": [192, 640],
}
# The recipe's own schedule. It spans all the steps so far, so here it falls from about the constant rate to zero.
ANNEALED = FAR | {"train.lr_scheduler": SCHEDULE}
COMPARED = FAR | {"data.test_shape": SCORED_AT, "train.val_epoch_size": 1} | falling(7000, 400)
SELF_TEACHING = COMPARED | {"train.stage1.epoch": 0, "train.stage1.methods.transforms.crop_size": [48, 148]}
KEY_OBJECTS = SELF_TEACHING | {"train.stage2.epoch": 1, "methods.key_objects.cache_size": 25}

RAFT: Settings = {
    "model": {"size": "small", "iterations": 3},
    "data.size": [80, 144],
    "data.test_shape": SCORED_AT,
    "data.data_aug": {"para_crop": [64, 128], "scale": None, "stretch": 0},
    "methods.self_supervision": {"from_step": LATER, "ramp": EPOCH, "margin": 8},
    "train.stage2.epoch": LATER + 1,
}
RAFT_COMPARED = RAFT | {"train.val_epoch_size": 2} | falling(1500, 300)
SELF_SUPERVISED = RAFT_COMPARED | {"train.stage1.epoch": 0, "methods.self_supervision.from_step": 1500}
# The multi-frame stage needs real sequences, so it has a baseline of its own on those.
WHOLE = RAFT_COMPARED | {"data.whole": True, "data.size": [96, 320], "train.val_epoch_size": 1}
MULTI_FRAME = WHOLE | {"train.stage2.epoch": 1, "train.stage2.methods.multi_frame.fit_steps": 100}


class Piece(NamedTuple):
    """A run that goes on from the end of another, with its weights and its optimizer's state."""

    recipe: str
    parent: str | None
    steps: int
    settings: Settings
    baseline: str | None = None  # the piece that it must be no worse than


PIECES = {
    "enlarged": Piece("base_kitti", None, 1250, ENLARGED),
    "mixed": Piece("base_kitti", "enlarged", 1000, MIXED),
    "pairs": Piece("base_kitti", "mixed", 1750, {}),
    "far": Piece("base_kitti", "pairs", 3000, ANNEALED),
    "first_stage": Piece("base_kitti", "far", 400, COMPARED),
    "self_teaching": Piece("base_kitti", "far", 400, SELF_TEACHING, "first_stage"),
    "key_objects": Piece("aug_kitti", "far", 400, KEY_OBJECTS, "first_stage"),
    "homography": Piece("aug_hg_kitti", "far", 400, KEY_OBJECTS, "first_stage"),
    "smurf": Piece("smurf_kitti", None, 1500, RAFT),
    "smurf_first_stage": Piece("smurf_kitti", "smurf", 300, RAFT_COMPARED),
    "self_supervision": Piece("smurf_kitti", "smurf", 300, SELF_SUPERVISED, "smurf_first_stage"),
    "whole_pairs": Piece("smurf_kitti", "smurf", 300, WHOLE),
    "multi_frame": Piece("smurf_kitti", "smurf", 300, MULTI_FRAME, "whole_pairs"),
}
PANELS = {
    "base_kitti, from random weights": ("enlarged", "mixed", "pairs", "far"),
    "Its later stages": ("first_stage", "self_teaching", "key_objects", "homography"),
    "smurf_kitti, from random weights": (
        "smurf",
        "smurf_first_stage",
        "self_supervision",
        "whole_pairs",
        "multi_frame",
    ),
}


def end_of(name: str | None) -> int:
    return PIECES[name].steps + end_of(PIECES[name].parent) if name else 0


def settings_of(name: str) -> list[str]:
    settings = [*SMALL.items(), *PIECES[name].settings.items(), ("train.epoch_num", end_of(name) // EPOCH)]
    return [f"{key}={json.dumps(value)}" for key, value in settings]


def curve(run: Path) -> dict[int, float]:
    """At each validation, the mean EPE of the held-out pairs over zero flow's."""
    root = json.loads((run / "config.json").read_text())["data"]["root"]
    counts = {each.name: len(each.pairs) for each in takeoff_data.split(root)[1]}

    def total(line: dict[str, float], metric: str) -> float:
        return sum(count * line[f"val/{name}/{metric}"] for name, count in counts.items())

    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return {line["step"]: total(line, "epe") / total(line, "epe_zero") for line in lines if "loss" not in line}


def train(name: str, out: Path, flags: list[str]) -> None:
    piece = PIECES[name]
    if piece.parent:
        train(piece.parent, out, flags)
    if end_of(name) in RunFolder(str(out / name)).checkpoint_steps():
        return
    line = ["-c", piece.recipe, *(f"--set={setting}" for setting in settings_of(name))]
    line += ["--resume", str(out / piece.parent)] if piece.parent else []
    tacitflow([*line, "--run-dir", str(out / name), *flags])


def chart(curves: dict[str, dict[int, float]], path: Path) -> None:
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    for axes, (title, names) in zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True):
        for name in (name for name in names if name in curves):
            axes.plot(list(curves[name]), list(curves[name].values()), ".-", label=name.replace("_", " "))
        axes.axhline(TARGET, color="grey", linewidth=0.8, label=f"{TARGET} of zero flow's")
        axes.set_ylim(top=min(axes.get_ylim()[1], 2))
        axes.set(title=title, xlabel="step", ylabel="EPE / zero flow's EPE")
        axes.locator_params("x", nbins=5)
        axes.legend(frameon=False, fontsize="small")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags, such as --seed, go to tacitflow.")
    parser.add_argument("--data", default="data", help="the folder that holds the data sets, and any videos/*.mp4")
    parser.add_argument("--pieces", nargs="+", choices=PIECES, default=list(PIECES), help="with those before them")
    parser.add_argument("--out", type=Path, default=Path("results/takeoff"), help="interrupted runs here go on")
    options, rest = parser.parse_known_args()

    for name in options.pieces:
        train(name, options.out, ["--data", options.data, *rest])
    ended = [name for name in PIECES if end_of(name) in RunFolder(str(options.out / name)).checkpoint_steps()]
    chart({name: curve(options.out / name) for name in ended}, options.out / "takeoff.png")
    shares, missed = {}, False
    for name in ended:
        estimate = load(options.out / name / "last.safetensors", size=SCORED_AT, device="cpu")
        sets = takeoff_data.split(options.data)[1]
        scores = {each.name: evaluate(estimate, each, Ranks(torch.device("cpu"))) for each in sets}
        ours, zero = (sum(each.pairs * each.metrics[key] for each in scores.values()) for key in ("epe", "epe_zero"))
        shares[name] = ours / zero
        limit = TARGET if name == "far" else shares.get(PIECES[name].baseline or "", math.inf)
        missed |= shares[name] > limit
        verdict = f", which misses {limit:.3f}" if shares[name] > limit else ""
        print(f"{name}, step {end_of(name)}: {shares[name]:.3f} of zero flow's EPE{verdict}")
        print(*(f"  {key}: {each.summary()}" for key, each in scores.items()), sep="\n")
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
