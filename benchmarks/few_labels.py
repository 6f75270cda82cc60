"""Do a few labels and many unlabelled pairs beat each alone? On generated scenes with changing light and occlusion."""

import argparse
import json
import os
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import cv2
import numpy as np

from tacitflow import cli
from tacitflow.datasets.synthetic.scenes import Scene, ScenesConfig
from tacitflow.formats.flow_files import write_flow
from tacitflow.formats.frames import write_picture
from tacitflow.utils.randomness import keyed_rng

SCENES = ScenesConfig(size=(64, 64), max_shift=4, max_objects=4, textures="leaves")
WEIGHT = 10  # at 1, the term is a twentieth of this recipe's label-free ones
COUNTS = {"labelled": 16, "unlabelled": 1000, "validation": 100}
ARMS = {
    "16 labelled pairs": ["labelled.csv"],
    "1,000 unlabelled pairs": ["unlabelled.csv"],
    "both": [{"set": "labelled.csv", "weight": 1}, {"set": "unlabelled.csv", "weight": 1}],
}


def lit(frames: tuple[np.ndarray, np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Each frame has its own exposure, and soft shadows drift over the scene in a direction of their own."""
    (height, width), margin = frames[0].shape[:2], 4
    clouds = cv2.resize(
        rng.normal(size=(6, 6)), (width + 2 * margin, height + 2 * margin), interpolation=cv2.INTER_CUBIC
    )
    light = 1 - rng.uniform(0.2, 0.5) / (1 + np.exp(-4 * clouds))
    corners = rng.integers(0, 2 * margin + 1, (2, 2))
    return [
        frame * light[y : y + height, x : x + width, None] * rng.uniform(0.7, 1.2) + rng.normal(0, 0.01, frame.shape)
        for frame, (y, x) in zip(frames, corners, strict=True)
    ]


def write_sets(folder: Path) -> None:
    for name, count in COUNTS.items():
        rows = ["first,second,flow"]
        for number in range(count):
            scene, stem = Scene(SCENES, name, number), f"{name}/{number}"
            for which, frame in zip("ab", lit(scene.frames(), keyed_rng(0, f"light/{name}", number)), strict=True):
                write_picture(str(folder / f"{stem}{which}.png"), np.rint(255 * frame.clip(0, 1)).astype(np.uint8))
            if flow := f"{stem}.flo" * (name != "unlabelled"):
                write_flow(str(folder / flow), scene.truth().flow)
            rows.append(f"{stem}a.png,{stem}b.png,{flow}")
        (folder / f"{name}.csv").write_text("\n".join(rows) + "\n")


def train(arm: str, seed: int, steps: int, more: list[str]) -> dict[str, float]:
    """The last validation, so that no arm picks its weights by ground truth."""
    keys = {"data.train": [{"sets": ARMS[arm]}], "data.validation": ["validation.csv"]}
    keys |= {"methods.collage": {"size": SCENES.size, "max_shift": 8, "objects": 4}}
    keys |= {"train.epoch_num": 1, "train.epoch_size": steps, "train.batch_size": 4, "train.validate_first": False}
    keys |= {} if "unlabelled" in arm else {"methods.supervised": {"weight": WEIGHT}}
    flags = [part for key, value in keys.items() for part in ("--set", f"{key}={json.dumps(value)}")]
    folder = Path(f"{list(ARMS).index(arm)}_{seed}")
    with open(os.devnull, "w") as quiet, redirect_stdout(quiet):
        cli.main(["-c", "demo", "--device", "cpu", "--seed", str(seed), "--run-dir", str(folder), *flags, *more])
    return json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to every run.")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    options, more = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        os.chdir(name)
        write_sets(Path(name))
        print("trained on | seed | EPE | zero flow's | CPU seconds")
        for seed in options.seeds:
            for arm in ARMS:
                started, scores = time.process_time(), train(arm, seed, options.steps, more)
                figures = f"{scores['val/validation/epe']:.3f} | {scores['val/validation/epe_zero']:.3f}"
                print(f"{arm} | {seed} | {figures} | {time.process_time() - started:.0f}", flush=True)


if __name__ == "__main__":
    main()
