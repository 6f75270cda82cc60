"""Run every GPU test and benchmark on generated scenes, in under ten minutes, and write one table."""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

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
BF16, GRAPHS = "--set train.precision=bf16", "--set train.compile=cuda_graphs"


class Part(NamedTuple):
    name: str
    seconds: int  # its share of the time; it also gets what the parts before it have left over
    arguments: str


PARTS = [
    *(Part(case, 30, f"{STEP} --case {case}") for case in ("tacit", "fit", "kitti-first", "kitti-last", "masks")),
    Part("smurf", 40, f"{STEP} --case smurf --batch 2"),
    Part("inference", 25, f"{STEP} --case inference"),
    Part("kitti-last, bf16", 30, f"{STEP} --case kitti-last {BF16}"),
    Part("tests", 170, "-m pytest -q -m gpu"),
    Part("kitti-last, bf16, CUDA graphs", 160, f"{STEP} --case kitti-last {BF16} {GRAPHS}"),
]


def run(part: Part, more: list[str], seconds: float) -> tuple[bool, str, dict[str, float]]:
    """Whether it went well, a few words on that, and its figures."""
    is_step = part.arguments.startswith(STEP)
    line = [sys.executable, *part.arguments.split(), *(more if is_step else [])]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, start_new_session=True) as child:
        try:
            out = child.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            return False, f"stopped after {seconds:.0f} s", {}
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)  # with the processes that it has started
    print(out, end="", file=sys.stderr)
    last, passed = out.strip().rpartition("\n")[2], child.returncode == 0
    if not is_step:
        return passed, last, {}
    return (True, "ran", json.loads(last)) if passed else (False, f"failed with exit code {child.returncode}", {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/gpu.md"), help="default: %(default)s")
    parser.add_argument("--only", nargs="+", choices=[part.name for part in PARTS], metavar="PART")
    parser.add_argument("--device", default="cuda", help="cpu, with a small --size, tries the script itself")
    parser.add_argument("--size", nargs=2, metavar=("HEIGHT", "WIDTH"), help="default: each case's own")
    options = parser.parse_args()
    if options.device != "cpu" and not torch.cuda.is_available():
        parser.exit(2, "There is no CUDA device here.\n")
    deadline = time.monotonic() + sum(part.seconds for part in PARTS)
    parts = [part for part in PARTS if part.name in (options.only or [part.name])]
    more = ["--device", options.device, *(["--size", *options.size] if options.size else [])]

    rows, status = [["part", *COLUMNS.values(), "result"], ["---"] * (len(COLUMNS) + 2)], 0
    for place, part in enumerate(parts):
        print(f"== {part.name}", file=sys.stderr)
        seconds = deadline - time.monotonic() - sum(later.seconds for later in parts[place + 1 :])
        passed, words, figures = run(part, more, seconds)
        rows.append([part.name, *(f"{figures[key]:.4g}" if key in figures else "" for key in COLUMNS), words])
        status |= not passed
    machine = "CPU" if options.device == "cpu" else torch.cuda.get_device_name(options.device)
    table = f"{machine}, torch {torch.__version__}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)
    print(table, end="")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text(table)
    sys.exit(status)


if __name__ == "__main__":
    main()
