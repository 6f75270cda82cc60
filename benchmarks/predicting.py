"""What `tacitflow predict` costs beyond the network: its start, and a video's pairs beside a lone pair."""

import argparse
import io
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np

from tacitflow import load
from tacitflow.cli import main as tacitflow
from tacitflow.datasets.synthetic.textures import dead_leaves
from tacitflow.formats.frames import write_picture
from tacitflow.formats.video_writer import VideoWriter

SMALL, KITTI = (120, 160), (376, 1242)
STEP = 3  # px from frame to frame


def start(folder: Path, options: argparse.Namespace) -> None:
    pair = _write_pair(folder, _frames(SMALL, 2))
    lines = (["-c", "import torch"], ["-m", "tacitflow", "predict", *pair, "-o", f"{folder}/small.flo", "--overwrite"])
    runs = [partial(subprocess.run, [sys.executable, *line], check=True, capture_output=True) for line in lines]
    torch_alone, ours = _medians(options.rounds, *runs)
    print(f"import torch: {torch_alone:.2f} s")
    print(f"predict on one small pair, start to exit: {ours:.2f} s, or {ours / torch_alone:.2f} times that")


def video(folder: Path, options: argparse.Namespace) -> None:
    """The commands run in this process, so no time includes the imports."""
    frames, clip, count = _frames(KITTI, options.pairs + 1), folder / "clip.mp4", options.nproc
    with clip.open("wb") as file, closing(VideoWriter(file, ".mp4", 25)) as writer:
        for frame in frames:
            writer.write(frame)
    lone = partial(_predict, *_write_pair(folder, frames), "-o", folder / "lone.flo", "--overwrite")
    pair, network = _medians(options.rounds, lone, partial(load(), frames[0], frames[1]))
    times = {
        "a lone pair": pair,
        "the network alone": network,
        "a video, for each pair": _seconds(partial(_predict, clip, "-o", folder / "one")) / options.pairs,
    }
    _predict(clip, "-o", folder / "several", "--nproc", count)
    written = sorted(path.stat().st_mtime for path in (folder / "several").glob("*.flo"))[2 * count - 1 :: count]
    times[f"with --nproc {count}, once started"] = (written[-1] - written[0]) / (count * (len(written) - 1))
    for name, seconds in times.items():
        print(f"{name:30}{seconds:7.3f} s{seconds / pair:6.2f} of a lone pair{seconds / network:6.2f} of the network")


def _frames(size: tuple[int, int], count: int) -> list[np.ndarray]:
    scene = dead_leaves(np.random.default_rng(0), size[1] + STEP * count, size[0])
    return [np.ascontiguousarray(scene[:, STEP * number :][:, : size[1]]) for number in range(count)]


def _write_pair(folder: Path, frames: list[np.ndarray]) -> list[str]:
    paths = [f"{folder}/{place}.png" for place in (0, 1)]
    for path, frame in zip(paths, frames, strict=False):
        write_picture(path, frame)
    return paths


def _predict(*arguments: object) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        tacitflow(["predict", *map(str, arguments)])


def _medians(rounds: int, *runs: Callable[[], object]) -> list[float]:
    """They take turns. The first round is not counted, as it fills the caches."""
    seconds = [[_seconds(run) for run in runs] for _ in range(1 + rounds)]
    return [statistics.median(own) for own in zip(*seconds[1:], strict=True)]


def _seconds(run: Callable[[], object]) -> float:
    began = time.perf_counter()
    run()
    return time.perf_counter() - began


def main() -> None:
    cases = {case.__name__: case for case in (start, video)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=cases)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pairs", type=int, default=40, help="in the video; at least three for each process")
    parser.add_argument("--nproc", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in [options.only] if options.only else cases:
            cases[name](Path(folder), options)


if __name__ == "__main__":
    main()
