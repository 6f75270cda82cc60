"""How long `tacitflow export` takes, and its graphs in onnxruntime beside torch, on one KITTI pair."""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import torch
from scoring import kitti_pair

from tacitflow import load
from tacitflow.inference.export.checks import INPUTS, as_batches
from tacitflow.models.network import PRESETS
from tacitflow.ops.kernels import prepare_kernels

ROUNDS = 3


def timed(run: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return run(), time.perf_counter() - start


def median_seconds(run: Callable[[], Any]) -> tuple[Any, float]:
    """The first call gives the result, and does not count."""
    return run(), statistics.median(timed(run)[1] for _ in range(ROUNDS))


@torch.no_grad()
def in_torch(options: argparse.Namespace, pair: list[np.ndarray], kernels: bool = True) -> np.ndarray:
    if not kernels:
        os.environ["TACITFLOW_NO_C_KERNELS"] = "1"
    module = load(options.model, device="cpu", preset=options.preset).module
    flow, seconds = median_seconds(partial(module, *map(torch.from_numpy, pair)))
    print(f"{prepare_kernels(torch.device('cpu'))}: {seconds:.2f} s a pair", flush=True)
    return flow.numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="data", help="the folder that holds KITTI, Sintel and Middlebury")
    parser.add_argument("-m", "--model", help="weights (default: the built-in model)")
    parser.add_argument("--preset", choices=PRESETS, default="default")
    options = parser.parse_args()

    frames = [frame / np.float32(255) for frame in kitti_pair(options.data)]
    height, width = frames[0].shape[:2]
    pair = [each.numpy() for each in as_batches([frames], (height, width))]
    expected = in_torch(options, pair)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(in_torch, options, pair, kernels=False).result()

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    for label, flags in (("any size", []), ("one size", ["--size", f"{height}x{width}"])):
        with tempfile.TemporaryDirectory() as folder:
            line = [sys.executable, "-m", "tacitflow", "export", "-o", f"{folder}/model.onnx", *flags]
            line += ["--preset", options.preset, *["-m", options.model] * bool(options.model)]
            exporting = timed(partial(subprocess.run, line, check=True, capture_output=True))[1]
            session, loading = timed(partial(onnxruntime.InferenceSession, f"{folder}/model.onnx", settings))
        (flow,), seconds = median_seconds(partial(session.run, None, dict(zip(INPUTS, pair, strict=True))))
        gap = np.linalg.norm(flow - expected, axis=1).mean()
        print(f"onnxruntime, {label}: {seconds:.2f} s a pair, {gap:.1e} px from torch on average")
        print(f"  {exporting:.1f} s to export, {loading:.1f} s to load", flush=True)


if __name__ == "__main__":
    main()
