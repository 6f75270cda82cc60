"""The time of one KITTI pair in onnxruntime, beside torch with the C kernels and without them."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import onnxruntime
import torch
from scoring import kitti_pair, median_seconds

from tacitflow import load
from tacitflow.inference.export.checks import INPUTS, as_batches
from tacitflow.ops.kernels import prepare_kernels

TURNS = 5


@torch.no_grad()
def in_torch(model: str | None, pair: list[np.ndarray], kernels: bool = True) -> np.ndarray:
    if not kernels:
        os.environ["TACITFLOW_NO_C_KERNELS"] = "1"
    run = partial(load(model, device="cpu").module, *map(torch.from_numpy, pair))
    show_time(prepare_kernels(torch.device("cpu")), run)
    return run().numpy()


def show_time(name: str, run: partial) -> None:
    print(f"{name}: {median_seconds({name: run}, TURNS)[name]:.3f} s a pair", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", help="what `tacitflow export` has written for the model, with the default preset")
    parser.add_argument("--data", default="data", help="the folder that holds KITTI, Sintel and Middlebury")
    parser.add_argument("-m", "--model", help="weights (default: the built-in model)")
    options = parser.parse_args()

    frames = [frame / np.float32(255) for frame in kitti_pair(options.data)]
    height, width = frames[0].shape[:2]
    pair = [each.numpy() for each in as_batches([frames], (height, width))]
    expected = in_torch(options.model, pair)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(in_torch, options.model, pair, kernels=False).result()

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    run = partial(onnxruntime.InferenceSession(options.graph, settings).run, None, dict(zip(INPUTS, pair, strict=True)))
    show_time("onnxruntime", run)
    print(f"its flow is {np.linalg.norm(run()[0] - expected, axis=1).mean():.1e} px from torch's on average")


if __name__ == "__main__":
    main()
