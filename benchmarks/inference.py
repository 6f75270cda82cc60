"""A trained model's accuracy and memory."""

import argparse
import io
import math
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, redirect_stdout
from pathlib import Path

import cv2
import numpy as np
from scoring import generated_pairs, kitti_pair, real_pairs, show_score

from tacitflow import load
from tacitflow.cli import main as tacitflow
from tacitflow.formats.flow_files import read_flow
from tacitflow.formats.frames import resize_frame, show_size, write_picture
from tacitflow.formats.video_writer import VideoWriter
from tacitflow.ops.image import strips
from tacitflow.utils.devices import peak_bytes, pick_device

SIZES = ((17, 33), (120, 120), (480, 640), (375, 1242), (1080, 1920))
LARGE_SIZES = ((1500, 2000), (2160, 3840), (3000, 4000))
SHIFTS = ((3, 2), (0.25, -0.5), (-7.6, 1.3))


def score(options: argparse.Namespace) -> None:
    for label, groups in (("real", real_pairs(options.data)), ("generated", generated_pairs())):
        show_score(label, load(options.model), groups)


def shift(options: argparse.Namespace) -> None:
    """A real frame is cropped, or enlarged, to each size."""
    estimate, source = load(options.model), kitti_pair(options.data)[0]
    for size in SIZES:
        frame = source if np.less(size, source.shape[:2]).all() else resize_frame(source, size)
        top, left = np.subtract(frame.shape[:2], size) // 2
        window = np.s_[top : top + size[0], left : left + size[1]]
        gaps = [estimate(frame[window], _shifted(frame, by)[window]) - by for by in SHIFTS]
        print(f"{show_size(size):12} median error", *(f"{np.median(np.linalg.norm(gap, axis=-1)):.3f}" for gap in gaps))


def memory(options: argparse.Namespace) -> None:
    pair, model = kitti_pair(options.data), ["-m", options.model] * bool(options.model)
    with tempfile.TemporaryDirectory() as folder:
        for count in (300, 3000):
            video = Path(folder, f"{count}.mp4")
            with video.open("wb") as file, closing(VideoWriter(file, ".mp4", 25)) as writer:
                for number in range(count):
                    writer.write(pair[0][150:222, abs(number % 2000 - 1000) :][:, :96])
            peak, seconds = _cost(video, "-o", f"{folder}/{count}", "-f", "flo,video,tiff,csv", *model)
            print(f"{count} frames: {peak / 1e6:.0f} MB, {seconds:.0f} s")


def large(options: argparse.Namespace) -> None:
    """A real pair is enlarged to each size. The last one also runs without strips."""
    pair, model = kitti_pair(options.data), ["-m", options.model] * bool(options.model)
    with tempfile.TemporaryDirectory() as folder:
        frames, flows = [f"{folder}/{place}.png" for place in (0, 1)], [f"{folder}/{n}.flo" for n in (0, 1)]
        for size, whole in [*((size, False) for size in LARGE_SIZES), (LARGE_SIZES[-1], True)]:
            for path, frame in zip(frames, pair, strict=True):
                write_picture(path, resize_frame(frame, size))
            peak, seconds = _cost(*frames, "-o", flows[whole], "--overwrite", *model, whole=whole)
            label, each = show_size(size) + " without strips" * whole, 1e6 * seconds / math.prod(size)
            print(f"{label}: {peak / 1e9:.2f} GB, {seconds:.1f} s, {each:.2f} s a megapixel", flush=True)
        gaps = np.linalg.norm(read_flow(flows[0]) - read_flow(flows[1]), axis=-1)
        print(f"with and without strips, the flows differ by {gaps.mean():.1e} px on average")


def _cost(*arguments: object, whole: bool = False) -> tuple[int, float]:
    """The peak resident bytes of `tacitflow predict` in a process of its own, and its seconds after the imports."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_predict, list(map(str, arguments)), whole).result()


def _predict(arguments: list[str], whole: bool) -> tuple[int, float]:
    if whole:
        strips.LARGE = sys.maxsize
    start = time.monotonic()
    with redirect_stdout(io.StringIO()):
        tacitflow(["predict", *arguments])
    return peak_bytes(pick_device()), time.monotonic() - start


def _shifted(frame: np.ndarray, by: Sequence[float]) -> np.ndarray:
    moved = np.column_stack([np.eye(2), by])
    return cv2.warpAffine(frame, moved, frame.shape[1::-1], flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)


def main() -> None:
    cases = {case.__name__: case for case in (score, shift, memory, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--data", default="data", help="the folder that holds KITTI, Sintel and Middlebury")
    parser.add_argument("-m", "--model", help="weights (default: the built-in model)")
    options = parser.parse_args()
    cases[options.case](options)


if __name__ == "__main__":
    main()
