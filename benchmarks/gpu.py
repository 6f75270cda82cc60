"""Run every GPU check and benchmark, and write one report. It is written anew after each part."""

import argparse
import importlib.util
import json
import math
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

COLUMNS = {  # a heading for each figure of step.py
    "plain_seconds": "plain, s",
    "fast_seconds": "tuned, s",
    "speedup": "speed-up",
    "plain_megabytes": "plain, MB",
    "fast_megabytes": "tuned, MB",
    "fast_share_of_rate": "share of the matrix rate",
}
STEP = "benchmarks/step.py --rounds 1 --steps 5 --json --batch 8"
CHECK = "-m tacitflow check -c benchmarks/gpu_check.json"
TRAINING = "benchmarks/gpu_training.py"
# Only these files are collected, since others import what training does not need.
TESTS = "-m pytest -q -m gpu tests/ops/test_gpu_kernels.py tests/trainer/test_memory.py tests/trainer/test_step.py"
BF16, GRAPHS = "--set train.precision=bf16", "--set train.compile=cuda_graphs"


class Part(NamedTuple):
    name: str
    seconds: float  # after which it counts as stuck
    arguments: str


class Result(NamedTuple):
    passed: bool
    words: str
    figures: dict[str, Any]
    table: str = ""  # that `check` has printed


PARTS = [
    Part("check", 600, f"{CHECK} {BF16}"),
    *(Part(case, 120, f"{STEP} --case {case}") for case in ("kitti-first", "kitti-last", "masks", "builtin", "fit")),
    Part("smurf", 120, f"{STEP} --case smurf --batch 2"),
    Part("inference", 120, f"{STEP} --case inference"),
    Part("kitti-last, bf16", 120, f"{STEP} --case kitti-last {BF16}"),
    Part("base_kitti", 900, TRAINING),  # and its minutes
    Part("check, zero3", 600, f"{CHECK} --set parallel.strategy=zero3"),
    Part("tests", 600, TESTS),
    # Compiling takes minutes for each shape of pass, so these come last.
    Part("kitti-last, bf16, CUDA graphs", 1800, f"{STEP} --case kitti-last {BF16} {GRAPHS}"),
    Part("check, CUDA graphs", 2400, f"{CHECK} {GRAPHS}"),
]


def run(part: Part, more: Sequence[str]) -> Result:
    line = [sys.executable, *part.arguments.split(), *more]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, start_new_session=True) as child:
        try:
            out = child.communicate(timeout=part.seconds)[0]
        except subprocess.TimeoutExpired:
            return Result(False, f"stopped after {part.seconds:.0f} s", {})
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)  # with the processes that it has started
    print(out, end="", file=sys.stderr)
    last, table = out.strip().rpartition("\n")[2], out.partition("\n\n")[2] * part.arguments.startswith(CHECK)
    if child.returncode:
        return Result(False, f"failed with exit code {child.returncode}", {}, table)
    if not last.startswith("{"):
        return Result(True, last, {}, table)
    figures = json.loads(last)
    finite = all(math.isfinite(value) for key, value in figures.items() if key.endswith("_result"))
    return Result(finite, "ran" if finite else "failed: a result is not finite", figures)


def flags_for(part: Part, options: argparse.Namespace) -> list[str]:
    size, device = ["--size", *options.size] if options.size else [], ["--device", options.device]
    if part.arguments.startswith(CHECK):
        keys = ("data.train_shape", "data.scenes.size", "train.stage1.methods.transforms.crop_size")
        return device + [f"--set={key}=[{','.join(options.size)}]" for key in keys if options.size]
    if part.arguments == TRAINING:
        return [*device, *size, "--data", options.data, "--minutes", str(options.minutes), "--out", options.runs]
    return device + size if part.arguments.startswith(STEP) else []


def reason_to_skip(part: Part, options: argparse.Namespace) -> str | None:
    if part.arguments == TRAINING and not options.data:
        return "it needs --data"
    if part.arguments == TESTS and not importlib.util.find_spec("pytest"):
        return "it needs pytest"
    if "zero3" in part.arguments and torch.cuda.device_count() < 2:
        return "it needs two GPUs"
    return "it needs a GPU" if GRAPHS in part.arguments and options.device == "cpu" else None


def report(machine: str, results: dict[str, Result]) -> str:
    rows = [["part", *COLUMNS.values(), "result"], ["---"] * (len(COLUMNS) + 2)]
    for name, (_, words, figures, _) in results.items():
        rows.append([name, *(f"{figures[key]:.4g}" if key in figures else "" for key in COLUMNS), words])
    text = f"{machine}, torch {torch.__version__}\n\n{_table(rows)}"
    for name, (_, _, figures, table) in results.items():
        text += f"\n## {name}\n\n```\n{table}```\n" if table else ""
        if "curve" in figures:
            curve = [[f"{step:,}", f"{ours or math.nan:.3f}", f"{still:.3f}"] for step, ours, still in figures["curve"]]
            text += (
                f"\n## {name}\n\n{figures['samples_per_second']:.3g} samples a second, and "
                f"{figures['plain_samples_per_second']:.3g} on the plain path. {figures['data_wait_share']:.0%} of "
                f"the time went on waiting for data. The run is in {figures['folder']}"
                + "".join(f", and found no {each}" for each in figures["left_out"])
                + ".\n\n"
                + _table([["step", f"EPE on {figures['validated_on']}", "zero flow"], ["---"] * 3, *curve])
            )
    return text


def _table(rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/gpu.md"), help="default: %(default)s")
    parser.add_argument("--only", nargs="+", choices=[part.name for part in PARTS], metavar="PART")
    parser.add_argument("--data", help="the folder that holds KITTI, for the part base_kitti")
    parser.add_argument("--minutes", type=float, default=10, help="that it trains for (default: %(default)s)")
    parser.add_argument("--device", default="cuda", help="cpu, with a small --size, tries the script itself")
    parser.add_argument("--size", nargs=2, metavar=("HEIGHT", "WIDTH"), help="default: each case's own")
    options = parser.parse_args()
    if options.device != "cpu" and not torch.cuda.is_available():
        parser.exit(2, "There is no CUDA device here.\n")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the running part is ended too
    options.out, options.data = options.out.absolute(), options.data and _absolute(options.data)
    options.runs = str(options.out.with_suffix(""))
    options.out.parent.mkdir(parents=True, exist_ok=True)
    os.chdir(Path(__file__).absolute().parents[1])

    machine = "CPU" if options.device == "cpu" else torch.cuda.get_device_name(options.device)
    parts = [part for part in PARTS if part.name in (options.only or [part.name])]
    results = {part.name: Result(False, "not finished", {}) for part in parts}
    for part in parts:
        print(f"== {part.name}", file=sys.stderr)
        longer = part._replace(seconds=part.seconds + 1.2 * 60 * options.minutes * (part.arguments == TRAINING))
        why = reason_to_skip(part, options)
        results[part.name] = Result(True, f"skipped: {why}", {}) if why else run(longer, flags_for(part, options))
        options.out.write_text(report(machine, results))
    print(report(machine, results), end="")
    sys.exit(not all(result.passed for result in results.values()))


def _absolute(data: str) -> str:
    return data if "://" in data else str(Path(data).absolute())


if __name__ == "__main__":
    main()
