"""The test of valid pixels against ground truth, and the time that it adds."""

import argparse
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scoring import Labelled, piv_pairs, real_pairs

import tacitflow
from tacitflow.formats.frames import read_frames
from tacitflow.inference.estimator import Estimate
from tacitflow.inference.motion.validity import valid_pixels

GOOD, WRONG = 0.5, 3  # px of error
TEXTURE, SIDE = 3 / 255, 11  # the least deviation that counts as texture, in a square of so many px


class Figures(NamedTuple):
    valid: float  # of all the pixels with ground truth
    kept: float  # of the good pixels with texture
    wrong: float  # of the valid pixels
    wrong_before: float  # of all the pixels
    time: float  # of the network's, both on the processor's clock


def recall_and_errors(estimate: Estimate, pairs: Sequence[Labelled]) -> Figures:
    valids, errors, textures, seconds = [], [], [], np.zeros(2)
    for first, second, truth in pairs:
        start, flow, middle = time.process_time(), estimate(first, second), time.process_time()
        valid = valid_pixels(first, second, flow)
        seconds += (middle - start, time.process_time() - middle)
        grey, known = first.mean(axis=-1), np.isfinite(truth).all(axis=-1)
        variance = cv2.blur(grey * grey, (SIDE, SIDE)) - cv2.blur(grey, (SIDE, SIDE)) ** 2
        valids.append(valid[known])
        errors.append(np.linalg.norm(flow - truth, axis=-1)[known])
        textures.append(variance[known] > TEXTURE**2)
    valid, error, texture = map(np.concatenate, (valids, errors, textures))
    kept, wrong = valid[texture & (error < GOOD)].mean(), error > WRONG
    return Figures(valid.mean(), kept, wrong[valid].mean(), wrong.mean(), seconds[1] / seconds[0])


def speckle_pairs(folder: Path) -> list[Labelled]:
    """Files named as in the DIC Challenge's sample 3."""
    reference, pairs = str(next(folder.glob("*Reference*"))), []
    for path in sorted(folder.iterdir()):
        if shift := re.search(r" X(\d\.\d+)", path.name):
            first, second = read_frames(reference, str(path))
            pairs.append((first, second, np.full_like(first[..., :2], float(shift[1]))))
    return pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="data", help="the folder with KITTI, Sintel and Middlebury")
    parser.add_argument("--piv", type=Path, help="a folder of particle pairs")
    parser.add_argument("--speckle", type=Path, help="a folder of shifted speckle")
    parser.add_argument("-m", "--model")
    parser.add_argument("--preset", default="default")
    options = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    estimate, groups = tacitflow.load(options.model, device="cpu", preset=options.preset), real_pairs(options.data)
    groups["all real pairs"] = [pair for pairs in groups.values() for pair in pairs]
    groups |= {"particles": piv_pairs(options.piv)} if options.piv else {}
    groups |= {"speckle": speckle_pairs(options.speckle)} if options.speckle else {}
    estimate(*groups["all real pairs"][0][:2])  # loads the kernels
    print(f"{'':16}", *(f"{name:>12}" for name in Figures._fields))
    for name, pairs in groups.items():
        print(f"{name:16}", *(f"{figure:12.2%}" for figure in recall_and_errors(estimate, pairs)), flush=True)


if __name__ == "__main__":
    main()
