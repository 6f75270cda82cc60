"""Vorticity, displacement from a reference, tracks and alignment, against the truth or beside the field's own tools.

The cases `vorticity` and `alignment` need `pip install openpiv pystackreg`.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import tifffile

import tacitflow
from tacitflow.cli import main as command
from tacitflow.datasets.synthetic.textures import dead_leaves
from tacitflow.formats.flow_files import read_flow
from tacitflow.inference.motion.fields import WINDOW, derived, gradient
from tacitflow.inference.motion.sampling import completed, grid_of, is_inside, sample

SIDE, MARGIN = 192, 48


def vorticity(folder: Path) -> None:
    """The RMS error at OpenPIV's grid points, against central differences of the true flow."""
    from openpiv import windef

    settings = windef.PIVSettings(windowsizes=(64, 32, 16), overlap=(32, 16, 8), num_iterations=3)
    errors: dict[str, list[float]] = {}
    for path in sorted(folder.glob("*_flow.flo")):
        frames, truth = (
            [tifffile.imread(str(path).replace("flow.flo", f"img{n}.tif")) for n in (1, 2)],
            read_flow(str(path)),
        )
        x, y, u, v, _ = windef.simple_multipass(*frames, settings)
        x, y = x[0], np.sort(y[:, 0])  # its y points up, and its rows stay in the image's order
        points, flow = np.dstack(np.meshgrid(x, y)) - 0.5, tacitflow.load()(frames[0], frames[1])
        found = {"OpenPIV": np.gradient(-v, x, axis=1) - np.gradient(u, y, axis=0)}
        planes = {
            f"window {side}": derived(gradient(flow, side), ["vorticity"])["vorticity"] for side in (9, WINDOW, 21)
        }
        errors.setdefault("OpenPIV's EPE, in px", []).append(
            np.linalg.norm(np.dstack([u, -v]) - sample(truth, points), axis=-1).mean()
        )
        planes["true"] = np.gradient(truth[..., 1], axis=1) - np.gradient(truth[..., 0], axis=0)
        found |= {name: sample(plane[..., None], points)[..., 0] for name, plane in planes.items()}
        true = found.pop("true")
        for name, own in found.items():
            errors.setdefault(name, []).append(float(np.sqrt(np.mean(np.square(own - true)))))
    for name, own in errors.items():
        print(f"{name}: {np.mean(own):.4f}; by pair", *(f"{each:.4f}" for each in own))


def deforming(count: int, noise: float, seed: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Grey frames that drift, turn and bend, and each one's true displacement from the first."""
    texture = dead_leaves(np.random.default_rng(seed), SIDE + 2 * MARGIN, SIDE + 2 * MARGIN).mean(
        axis=-1, keepdims=True
    )
    texture = cv2.GaussianBlur(texture.astype(np.float32), (0, 0), 1)[..., None]
    grid, rng, frames, truths = grid_of(np.zeros((SIDE, SIDE))), np.random.default_rng(seed), [], []
    for time in np.linspace(0, 1, count):

        def displacement(points: np.ndarray, time: float = time) -> np.ndarray:
            turn = 0.15 * (points - SIDE / 2)[..., ::-1] * (-1, 1)
            return time * (turn + np.array([12, -7])) + 4 * np.sin(5 * time) * np.sin(points[..., ::-1] / 30)

        sources = grid
        for _ in range(20):
            sources = grid - displacement(sources)
        frames.append(sample(texture, sources + MARGIN, cubic=True)[..., 0] + rng.normal(0, noise, (SIDE, SIDE)))
        truths.append(displacement(grid))
    return np.stack(frames).clip(0, 255).astype(np.uint8), truths


def drift(_data: Path) -> None:
    """The mean error in the last of 101 frames, over the points that stay in view."""
    estimator = tacitflow.load()
    for noise in (3, 10):
        frames, truths = deforming(101, noise, seed=noise)
        grid, summed = grid_of(frames[0]), np.zeros((SIDE, SIDE, 2))
        kept = np.all([is_inside(grid + truth, frames[0]) for truth in truths], axis=0)
        for flow in estimator.sequence(frames):
            summed = summed + sample(completed(flow), grid + summed)
        *_, refined = estimator.sequence(frames, reference=0)
        *_, tracks = estimator.track(frames, grid[kept][::37])
        errors = {"summed flow": (summed - truths[-1])[kept], "--reference": (refined - truths[-1])[kept]}
        errors["track"] = tracks.points - (grid + truths[-1])[kept][::37]
        figures = (f"{name} {np.linalg.norm(own, axis=-1).mean():.3f} px" for name, own in errors.items())
        print(f"noise of {noise} levels:", ", ".join(figures), f"with {tracks.visible.mean():.0%} visible", flush=True)


def alignment(stack: Path) -> None:
    """The RMS difference from the first frame, over the pixels that both results cover."""
    from pystackreg import StackReg

    frames = tifffile.imread(stack)
    with tempfile.TemporaryDirectory() as folder:
        command(["predict", str(stack), "-o", f"{folder}/aligned.tif", "-f", "aligned"])
        found = {"unaligned": frames, "tacitflow": tifffile.imread(f"{folder}/aligned.tif")}
    found["pystackreg, rigid"] = StackReg(StackReg.RIGID_BODY).register_transform_stack(frames, reference="first")
    covered = np.all([each > 0 for each in found.values()], axis=(0, 1))
    for name, own in found.items():
        print(f"{name}: {np.sqrt(np.mean(np.square(own[1:] - frames[0].astype(float))[:, covered])):.1f}")


CASES: dict[str, Callable[[Path], None]] = {"vorticity": vorticity, "drift": drift, "alignment": alignment}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--data", type=Path, default=Path("data"), help="a folder of PIV pairs, or a stack to align")
    options = parser.parse_args()
    CASES[options.case](options.data)


if __name__ == "__main__":
    main()
