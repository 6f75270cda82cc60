"""Train `base_kitti` as published for some minutes, and then on the plain path for a fifth as long."""

import argparse
import json
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import tacitflow
from tacitflow.config.checking import check_config
from tacitflow.config.layers import keyed_layer, read_layers
from tacitflow.config.stages import plan_phases, skipping_set
from tacitflow.datasets.sets import get_dataset
from tacitflow.inference.evaluate import evaluate
from tacitflow.trainer.jobs.preflight import absent_sets
from tacitflow.utils.devices import pick_device
from tacitflow.utils.ranks import Ranks

STOPPED = 128 + signal.SIGTERM


def lines_of(folder: Path) -> list[dict[str, Any]]:
    text = (folder / "metrics.jsonl").read_text() if (folder / "metrics.jsonl").exists() else ""
    return [json.loads(line) for line in text.splitlines(keepends=True) if line.endswith("\n")]


def train(folder: Path, keys: dict[str, Any], device: str, minutes: float) -> list[dict[str, Any]]:
    """The minutes count from the first step. Gives the lines of the steps."""
    line = [sys.executable, "-m", "tacitflow", "-c", "base_kitti", "--run-dir", str(folder), "--device", device]
    line += ["--nproc", "1", *(f"--set={key}={json.dumps(value)}" for key, value in keys.items())]
    with subprocess.Popen(line, stdout=sys.stderr) as run:
        try:
            while run.poll() is None and not any("loss" in each for each in lines_of(folder)):
                time.sleep(1)
            run.wait(60 * minutes)
        except subprocess.TimeoutExpired:
            pass
        finally:
            run.terminate()
    if run.returncode not in (0, STOPPED):
        sys.exit(run.returncode)
    return [each for each in lines_of(folder) if "loss" in each]


def usual(lines: list[dict[str, Any]], key: str) -> float:
    """The first step has started the loader."""
    return statistics.median(each[key] for each in lines[1:] or lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder that holds KITTI")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--out", type=Path, default=Path("results/gpu"), help="for the two run folders")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--size", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"), help="to try this script")
    options = parser.parse_args()

    keys: dict[str, Any] = {"data.root": options.data, "train.print_freq": 1 if options.device == "cpu" else 10}
    keys |= {"data.train_shape": options.size, "data.test_shape": options.size} if options.size else {}
    keys |= {"train.stage1.methods.transforms.crop_size": options.size} if options.size else {}
    config = check_config([*read_layers("base_kitti"), keyed_layer("the benchmark", keys)])
    data = get_dataset(config.data)
    if len(absent := absent_sets(data, plan_phases(config))) == 1:
        keys |= skipping_set(config.data, absent[0])
    folder = options.out / time.strftime("base_kitti_%Y%m%d_%H%M%S")
    tuned = train(
        folder, keys | {"train.val_epoch_size": 1, "train.validate_first": True}, options.device, options.minutes
    )
    plain = train(Path(f"{folder}_plain"), keys | {"train.plain_ops": True}, options.device, options.minutes / 5)

    curve, scored = [], next((each for each in data.validation if each.pairs and each.labelled), None)
    if scored:
        key, device = f"val/{scored.name}/epe", pick_device(options.device)
        curve = [(each["step"], each[key], each[f"{key}_zero"]) for each in lines_of(folder) if key in each]
        last = evaluate(tacitflow.load(folder / "last.safetensors", device=device), scored, Ranks(device)).metrics
        saved = max(int(path.stem.removeprefix("step_")) for path in folder.glob("checkpoints/step_*"))
        curve += [(saved, last["epe"], last["epe_zero"])] * (saved > curve[-1][0])
    figures = {
        "samples_per_second": usual(tuned, "speed/samples_per_second"),
        "plain_samples_per_second": usual(plain, "speed/samples_per_second"),
        "data_wait_share": usual(tuned, "speed/data_wait") * usual(tuned, "speed/steps_per_second"),
        "loss_result": float("nan") if any(each["loss"] is None for each in tuned) else tuned[-1]["loss"],
    }
    about = {"validated_on": scored and scored.name, "left_out": [data.train[place].name for place in absent]}
    print(json.dumps(figures | about | {"curve": curve, "folder": str(folder)}))


if __name__ == "__main__":
    main()
