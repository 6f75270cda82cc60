"""Errors in px where a pyramid of patches is weak, for the built-in models and DIS. Most pairs are generated."""

import argparse
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from scoring import Labelled, errors, piv_pairs

from tacitflow import load
from tacitflow.datasets.synthetic.hard.canvas import Canvas
from tacitflow.datasets.synthetic.hard.lab import cells, mesh, tracers
from tacitflow.datasets.synthetic.hard.surfaces import Surfaces
from tacitflow.datasets.synthetic.textures import dead_leaves, mixed_texture
from tacitflow.footage.dis import dis_flow
from tacitflow.formats.frames import read_frames
from tacitflow.inference.estimator import Estimate
from tacitflow.inference.motion.sampling import grid_of
from tacitflow.models.weights import SHIPPED
from tacitflow.utils.randomness import keyed_rng


def fast_object(seed: int, side: int, shape: tuple[int, int] = (320, 448)) -> Labelled:
    """A square that moves by 1.25 to 2.5 times its side over a still scene. Only the square is scored."""
    rng = keyed_rng(0, "fast object", seed)
    way = np.rint(side * rng.uniform(1.25, 2.5) * np.sin(rng.uniform(0, 7) + np.array([0, np.pi / 2]))).astype(int)
    first, second, inside = _pasted(mixed_texture(rng, *shape[::-1]), dead_leaves(rng, side, side), way)
    return first, second, np.where(inside[..., None], way, np.nan)


def on_backdrop(seed: int, level: int = 0, noise: float = 0, shape: tuple[int, int] = (320, 448)) -> Labelled:
    """A square that moves over a blank backdrop. What lies 16 px or more from it in both frames is scored."""
    rng, way = keyed_rng(0, "backdrop", seed), np.array([6, 3])
    patch = dead_leaves(rng, shape[0] // 3, shape[0] // 3)
    *frames, inside = _pasted(np.full((*shape, 3), level, np.uint8), patch, way)
    near = cv2.dilate((inside | np.roll(inside, way[::-1], (0, 1))).astype(np.uint8), np.ones((33, 33)))
    return *_noisy(frames, rng, noise), np.where(near[..., None], np.nan, np.zeros(2))


def beside_a_fast_object(seed: int, shape: tuple[int, int] = (256, 320)) -> Labelled:
    """A square moves by 60 px over a faint, still background, which is scored."""
    rng, way = keyed_rng(0, "faint background", seed), np.array([60, 0])
    faint = 110 + 8 * _standard(mixed_texture(rng, *shape[::-1]))
    *frames, inside = _pasted(faint.astype(np.float32), dead_leaves(rng, 160, 160), way)
    return *_noisy(frames, rng), np.where((inside | np.roll(inside, 60, 1))[..., None], np.nan, np.zeros(2))


def behind_glare(seed: int, side: int = 256) -> Labelled:
    """A scene moves by 20 px behind a still, blurred reflection with four times its contrast."""
    rng, (u, v) = keyed_rng(0, "glare", seed), (16, 12)
    scene, glare = (_standard(mixed_texture(rng, each, each)) for each in (side + u, side))
    views = scene[v : v + side, u:], scene[:side, :side]
    frames = [0.45 + 0.03 * view + 0.12 * cv2.GaussianBlur(glare, (0, 0), 5) for view in views]
    return *_noisy(frames, rng), np.full((side, side, 2), (u, v), float)


def unseen_scene(kind: Callable[..., Canvas], seed: int) -> Labelled:
    """Of a kind that the built-in model has trained on."""
    rng = keyed_rng(0, kind.__name__, seed)
    canvas = kind(np.array([256, 192]), Surfaces((), "benchmark", rng), rng)
    return *_noisy(canvas.frames, rng), canvas.flow


def _standard(picture: np.ndarray) -> np.ndarray:
    return (picture - picture.mean()) / picture.std()


def _noisy(frames: list[np.ndarray], rng: np.random.Generator, noise: float = 0.004) -> tuple[np.ndarray, np.ndarray]:
    first, second = ((each + rng.normal(0, noise, each.shape)).clip(0, 1).astype(np.float32) for each in frames)
    return first, second


def moved_frame(seed: int, shift: float = 0, degrees: float = 0, side: int = 512) -> Labelled:
    """The whole view is shifted in a random direction, or turned. The pixels that leave it are scored too."""
    rng = keyed_rng(0, "moved frame", seed)
    scene, motion = mixed_texture(rng, 3 * side, 3 * side), cv2.getRotationMatrix2D((side / 2, side / 2), degrees, 1)
    motion[:, 2] += shift * np.sin(rng.uniform(0, 7) + np.array([0, np.pi / 2]))
    crop = np.array([[1.0, 0, -side], [0, 1, -side], [0, 0, 1]])
    first, second = (
        cv2.warpAffine(scene, each @ crop, (side, side), flags=cv2.INTER_LANCZOS4) / np.float32(255)
        for each in (np.eye(2, 3), motion)
    )
    return first, second, grid_of(first) @ (motion[:, :2] - np.eye(2)).T + motion[:, 2]


def _pasted(background: np.ndarray, patch: np.ndarray, way: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both frames, and where the patch is in the first."""
    side, inside = len(patch), np.zeros(background.shape[:2], bool)
    start, frames = (np.array(inside.shape[::-1]) - side - way) // 2, np.stack([background] * 2) / np.float32(255)
    for frame, (x, y) in zip(frames[::-1], (start + way, start), strict=True):
        frame[y : y + side, x : x + side] = patch / 255
    inside[y : y + side, x : x + side] = True
    return frames[0], frames[1], inside


def speckle_bias(folder: Path, estimate: Estimate) -> float:
    """The largest error of a frame's mean flow, on files named as in sample 3 of the DIC Challenge."""
    reference, biases = str(next(folder.glob("*Reference*"))), []
    for path in folder.iterdir():
        if named := re.search(r" X([\d.]+) Y([\d.]+) ", path.name):
            flow = estimate(*read_frames(reference, str(path)))[30:-30, 30:-30]
            biases.append(np.abs(flow.mean((0, 1), np.float64) - np.array(named.groups(), float)).max())
    return max(biases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--piv", type=Path, help="a folder of the particle pairs of Cai et al. (2019)")
    parser.add_argument("--speckle", type=Path, help="the folder of sample 3 of the DIC Challenge")
    parser.add_argument("-m", "--models", nargs="+", default=SHIPPED)
    options = parser.parse_args()

    cases = {
        "small fast objects": [fast_object(seed, side) for seed, side in enumerate((16, 32, 64) * 6)],
        "black backdrop": [on_backdrop(seed) for seed in range(4)],
        "grey backdrop with 1% noise": [on_backdrop(seed, 128, 0.01) for seed in range(4)],
        "faint background": [beside_a_fast_object(seed) for seed in range(6)],
        "behind glare": [behind_glare(seed) for seed in range(6)],
        **{kind.__name__: [unseen_scene(kind, seed) for seed in range(12)] for kind in (cells, mesh, tracers)},
        "shift of 300 px": [moved_frame(seed, shift=300) for seed in range(6)],
        "turn of 45 degrees": [moved_frame(seed, degrees=45) for seed in range(6)],
    } | ({"particles": piv_pairs(options.piv)} if options.piv else {})
    rows: dict[str, Callable[[Estimate], float]] = {name: partial(_mean_error, pairs) for name, pairs in cases.items()}
    rows |= {"sub-pixel bias": partial(speckle_bias, options.speckle)} if options.speckle else {}
    estimates: dict[str, Estimate] = {**{name: load(name) for name in options.models}, "DIS": dis_flow}
    for case, error in rows.items():
        print(f"{case:28}", *(f"{name} {error(estimate):8.3f}" for name, estimate in estimates.items()), flush=True)


def _mean_error(pairs: list[Labelled], estimate: Estimate) -> float:
    return errors(estimate, pairs).mean()


if __name__ == "__main__":
    main()
