"""A trained model's accuracy and memory."""

import argparse
import io
import multiprocessing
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
from tacitflow.formats.frames import resize_frame, show_size, write_picture
from tacitflow.formats.video_writer import VideoWriter
from tacitflow.utils.devices import peak_bytes, pick_device

SIZES = ((17, 33), (120, 120), (480, 640), (375, 1242), (1080, 1920))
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
            print(f"{count} frames: {_peak(video, '-o', f'{folder}/{count}', '-f', 'flo,video,tiff,csv', *model)}")
        frames = [f"{folder}/{place}.png" for place in (0, 1)]
        for path, frame in zip(frames, pair, strict=True):
            write_picture(path, resize_frame(frame, (2160, 3840)))
        print(f"one 4K pair: {_peak(*frames, '-o', f'{folder}/4k.flo', *model)}")


def _peak(*arguments: object) -> str:
    """The peak resident memory of `tacitflow predict` in a process of its own."""
    start = time.monotonic()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        peak = pool.submit(_predict, list(map(str, arguments))).result()
    return f"{peak / 1e6:.0f} MB, {time.monotonic() - start:.0f} s"


def _predict(arguments: list[str]) -> int:
    with redirect_stdout(io.StringIO()):
        tacitflow(["predict", *arguments])
    return peak_bytes(pick_device())


def _shifted(frame: np.ndarray, by: Sequence[float]) -> np.ndarray:
    moved = np.column_stack([np.eye(2), by])
    return cv2.warpAffine(frame, moved, frame.shape[1::-1], flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)


def main() -> None:
    cases = {case.__name__: case for case in (score, shift, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--data", default="data", help="the folder that holds KITTI, Sintel and Middlebury")
    parser.add_argument("-m", "--model", help="weights (default: the built-in model)")
    options = parser.parse_args()
    cases[options.case](options)


if __name__ == "__main__":
    main()
