"""What `tacitflow predict` costs: its start, a video's pairs beside the network alone, and a large pair."""

import argparse
import io
import math
import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
from scoring import median_seconds

from tacitflow import load
from tacitflow.cli import main as tacitflow
from tacitflow.datasets.synthetic.textures import dead_leaves
from tacitflow.formats.frames import resize_frame, show_size, write_picture
from tacitflow.formats.video_writer import VideoWriter
from tacitflow.utils.devices import peak_bytes, pick_device

SMALL, KITTI, LARGE = (120, 160), (376, 1242), ((1080, 1920), (3000, 4000))
STEP = 3  # px from frame to frame
PAIRS, PROCESSES, TURNS = 20, 2, 3


def start(folder: Path) -> None:
    pair = _write_pair(folder, _frames(SMALL, 2))
    predict = ["-m", "tacitflow", "predict", *pair, "-o", f"{folder}/small.flo", "--overwrite"]
    run = partial(subprocess.run, check=True, capture_output=True)
    lines = {"torch": ["-c", "import torch"], "ours": predict}
    calls = {name: partial(run, [sys.executable, *line]) for name, line in lines.items()}
    torch_alone, ours = median_seconds(calls, TURNS).values()
    print(f"one small pair, start to exit: {ours:.2f} s, or {ours / torch_alone:.2f} times `import torch`")


def video(folder: Path) -> None:
    """The commands run in this process, so no time includes the imports."""
    frames, clip = _frames(KITTI, PAIRS + 1), folder / "clip.mp4"
    with clip.open("wb") as file, closing(VideoWriter(file, ".mp4", 25)) as writer:
        for frame in frames:
            writer.write(frame)
    times = median_seconds({"the network alone": partial(load(), frames[0], frames[1])}, TURNS)
    times["a video"] = _predict(clip, "-o", folder / "one")[1] / PAIRS
    _predict(clip, "-o", folder / "several", "--nproc", PROCESSES)
    written = sorted(path.stat().st_mtime for path in (folder / "several").glob("*.flo"))[2 * PROCESSES - 1 :]
    times[f"with --nproc {PROCESSES}, once started"] = (written[-1] - written[0]) / (len(written) - 1)
    for name, seconds in times.items():
        print(f"{name:30}{seconds:7.3f} s a pair{seconds / times['the network alone']:6.2f} of the network")


def large(folder: Path) -> None:
    """Each size has a process of its own, for its peak memory."""
    for size in LARGE:
        pair = _write_pair(folder, [resize_frame(frame, size) for frame in _frames(KITTI, 2)])
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            peak, seconds = pool.submit(_predict, *pair, "-o", folder / "large.flo", "--overwrite").result()
        each = 1e6 * seconds / math.prod(size)
        print(f"{show_size(size)}: {peak / 1e9:.2f} GB, {seconds:.1f} s, {each:.2f} s a megapixel", flush=True)


def _frames(size: tuple[int, int], count: int) -> list[np.ndarray]:
    scene = dead_leaves(np.random.default_rng(0), size[1] + STEP * count, size[0])
    return [np.ascontiguousarray(scene[:, STEP * number :][:, : size[1]]) for number in range(count)]


def _write_pair(folder: Path, frames: list[np.ndarray]) -> list[str]:
    paths = [f"{folder}/{place}.png" for place in (0, 1)]
    for path, frame in zip(paths, frames, strict=True):
        write_picture(path, frame)
    return paths


def _predict(*arguments: object) -> tuple[int, float]:
    """The process's peak bytes so far, and the command's seconds."""
    began = time.perf_counter()
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        tacitflow(["predict", *map(str, arguments)])
    return peak_bytes(pick_device()), time.perf_counter() - began


def main() -> None:
    cases = {case.__name__: case for case in (start, video, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=cases)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in [options.only] if options.only else cases:
            cases[name](Path(folder))


if __name__ == "__main__":
    main()
