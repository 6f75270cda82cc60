"""Kill a run with SIGKILL again and again, repeat its command each time, and compare its end with an unbroken run's."""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tacitflow.trainer.run.folder import RunFolder

SETTINGS = (
    *("data.scenes.size=[32,32]", "data.scenes.val_count=2", "methods.collage.size=[32,32]", "train.epoch_size=10"),
    *("train.save_iter=1", "train.print_freq=1", "train.ema=0.9"),
)
STEPS_A_KILL = 5  # enough that the run outlasts the kills
MOMENTS = ("during a save", "during training", "during a save", "during training", "during the start")


def start(folder: Path, options: argparse.Namespace, rest: list[str]) -> subprocess.Popen[bytes]:
    settings = [*SETTINGS, f"train.epoch_num={-(-options.kills * STEPS_A_KILL // 10)}"]
    line = [sys.executable, "-m", "tacitflow", "-c", "demo", "--device", "cpu", "--run-dir", str(folder), *rest]
    line += [word for setting in settings for word in ("--set", setting)]
    return subprocess.Popen(line, stdout=subprocess.DEVNULL, start_new_session=True)


def wait(child: subprocess.Popen[bytes], condition: Callable[[], object]) -> None:
    while not condition():
        if child.poll() is not None:
            sys.exit(f"The run ended by itself, with exit code {child.returncode}.")
        time.sleep(0.0002)


def drafts(folder: Path, since: float) -> bool:
    """Whether a checkpoint or weights file is half written."""
    try:
        return any(path.stat().st_mtime > since for path in folder.glob("**/.*.safetensors.part"))
    except FileNotFoundError:
        return False


def kill_once(child: subprocess.Popen[bytes], folder: Path, moment: str, rng: random.Random) -> bool:
    """Returns whether a file was left half written."""
    began, run = time.time(), RunFolder(str(folder))
    if moment == "during the start":
        time.sleep(rng.uniform(0, 4))
    else:
        before = max(run.checkpoint_steps(), default=0)
        wait(child, lambda: max(run.checkpoint_steps(), default=0) > before)  # so the resume has worked
        time.sleep(rng.uniform(0, 0.3))
        if moment == "during a save":
            wait(child, lambda: drafts(folder, began))
    wait(child, lambda: child.poll() is None)
    os.killpg(child.pid, signal.SIGKILL)
    child.wait()
    return drafts(folder, began)


def figures(folder: Path) -> list[dict[str, float]]:
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [{key: line[key] for key in line if not key.startswith(("time/", "speed/", "memory/"))} for line in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags, such as --nproc, go to tacitflow.")
    parser.add_argument("--kills", type=int, default=50)
    options, rest = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as temporary:
        broken, whole, rng, torn = Path(temporary, "broken"), Path(temporary, "whole"), random.Random(0), 0
        for number in range(options.kills):
            moment = MOMENTS[number % len(MOMENTS)]
            torn += kill_once(start(broken, options, rest), broken, moment, rng)
            print(f"kill {number + 1}, {moment}: at step {RunFolder(str(broken)).checkpoint_steps()[-1]}", flush=True)
        if any(start(folder, options, rest).wait() for folder in (broken, whole)):
            sys.exit("A run failed.")
        names = ("last.safetensors", "best.safetensors")
        same = {name: (broken / name).read_bytes() == (whole / name).read_bytes() for name in names}
        same["metrics.jsonl, but for its times"] = figures(broken) == figures(whole)
        curves = [EventAccumulator(str(folder)).Reload().Scalars("loss") for folder in (broken, whole)]
        same["TensorBoard's loss"] = len({tuple((point.step, point.value) for point in each) for each in curves}) == 1
    print(f"{options.kills} kills, of which {torn} left a file half written. Identical to the unbroken run: {same}")
    sys.exit(0 if all(same.values()) else 1)


if __name__ == "__main__":
    main()
