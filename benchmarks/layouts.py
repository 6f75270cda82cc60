"""Time and memory of a self-teaching step of `base_kitti` under each layout, by `--dry-run` on generated scenes."""

import argparse
import json
import re
import subprocess
import sys

LAYOUTS = {
    "ddp": [],
    "zero1": ["parallel.strategy=zero1"],
    "zero2": ["parallel.strategy=zero2"],
    "zero3": ["parallel.strategy=zero3"],
    "zero3, offload": ["parallel.strategy=zero3", "parallel.offload=true"],
    "tensor 2": ["parallel.tensor=2"],
    "ddp, accumulate 2": ["train.accumulate=2"],
    "ddp, activation checkpointing": ["train.activation_checkpointing=true"],
    "ddp, bf16": ["train.precision=bf16"],
    "ddp, fp16": ["train.precision=fp16"],
}
STEPS = 3  # the first warms up


def measure(settings: list[str], options: argparse.Namespace, rest: list[str]) -> tuple[float, int, float]:
    """A step's seconds, and a rank's peak and lasting megabytes."""
    data = {"type": "sets", "train": [{"sets": ["scenes"]}], "validation": ["scenes"], "train_shape": options.size}
    recipe = [f"data={json.dumps(data)}", f"train.batch_size={options.batch}", "train.workers=0"]
    recipe += [f"train.stage1.methods.transforms.crop_size={[3 * side // 4 for side in options.size]}"]
    recipe += [f"train.stage{number + 1}.epoch={number}" for number in range(STEPS)]  # each stage is one timed step
    line = [sys.executable, "-m", "tacitflow", "-c", "base_kitti", "--dry-run", "--nproc", str(options.nproc), *rest]
    line += [word for setting in recipe + settings for word in ("--set", setting)]
    out = subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout
    steps = re.findall(r"(\S+) s a step, .* peak memory (.*) MB", out)[1:]
    peak = max(int(each.replace(",", "")) for _, peaks in steps for each in peaks.split("/"))
    lasting = sum(map(float, re.findall(r"([\d.]+) MB", out.partition("Between steps")[2])))
    return min(float(seconds) for seconds, _ in steps), peak, lasting


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags, such as --device, go to tacitflow.")
    parser.add_argument("--size", type=int, nargs=2, default=[128, 448], metavar=("HEIGHT", "WIDTH"))
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--nproc", type=int, default=2)
    parser.add_argument("--skip", action="append", default=[], choices=list(LAYOUTS)[1:])
    options, rest = parser.parse_known_args()

    print("| layout | step | of ddp's | peak memory a rank | of ddp's | weights, gradients and optimizer |")
    figures = {}
    for name in (name for name in LAYOUTS if name not in options.skip):
        seconds, peak, lasting = figures[name] = measure(LAYOUTS[name], options, rest)
        time_ratio, memory_ratio = seconds / figures["ddp"][0], peak / figures["ddp"][1]
        cells = f"{seconds:.2f} s", f"{time_ratio:.2f}", f"{peak:,} MB", f"{memory_ratio:.2f}", f"{lasting:.1f} MB"
        print("|", " | ".join((name, *cells)), "|", flush=True)


if __name__ == "__main__":
    main()
