"""How long the fast network takes from random weights to DIS's accuracy: ever longer runs, until one scores under 1."""

import argparse
import os
import subprocess
import sys
import tempfile
import time

from scoring import Labelled, real_pairs, show_score

from tacitflow import load

LENGTHS = (80, 100, 125, 160, 200, 250, 320, 400)  # steps
ENTRANTS = {
    "tacit without the C kernels": ("tacit", {"TACITFLOW_NO_C_KERNELS": "1"}),
    "tacit_quick": ("tacit_quick", {}),
}


def seconds_to_dis(name: str, seed: int, groups: dict[str, list[Labelled]]) -> float:
    """Of the whole command, with its start."""
    config, environment = ENTRANTS[name]
    for steps in LENGTHS:
        settings = ("train.epoch_num=1", f"train.epoch_size={steps}", "train.validate_first=false")
        with tempfile.TemporaryDirectory() as run:
            line = [sys.executable, "-m", "tacitflow", "-c", config, "--seed", str(seed), "--run-dir", run]
            line += [word for setting in settings for word in ("--set", setting)]
            start = time.monotonic()
            subprocess.run(line, env={**os.environ, **environment}, stdout=subprocess.DEVNULL, check=True)
            seconds = time.monotonic() - start
            if show_score(f"{name}, {steps} steps, {seconds:.1f} s", load(f"{run}/last.safetensors"), groups) < 1:
                return seconds
    return float("inf")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="data", help="the folder that holds KITTI, Sintel and Middlebury")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    groups = real_pairs(options.data)
    slow, quick = (seconds_to_dis(name, options.seed, groups) for name in ENTRANTS)
    print(f"{quick:.1f} s against {slow:.1f} s: ratio {quick / slow:.2f}")


if __name__ == "__main__":
    main()
