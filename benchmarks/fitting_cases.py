"""What `fitting.py` fits. Each case writes frames into a folder, and gives the pairs with ground truth to score."""

import shutil
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import particles
import tifffile
from scoring import Labelled, piv_pairs, real_pairs

from tacitflow.footage.planes import Planes
from tacitflow.footage.search.finding import find_clips
from tacitflow.formats.flow_files import read_flow
from tacitflow.formats.frames import read_frames, write_picture
from tacitflow.inference.pictures import to_bytes

Groups = dict[str, list[Labelled]]

PARTICLE_FRAMES = 40


def write_clips(folder: Path, groups: Groups) -> Groups:
    for name, pairs in groups.items():
        for number, pair in enumerate(pairs):
            for place in (0, 1):
                write_picture(str(folder / f"{name}_{number}/{place}.png"), to_bytes(pair[place]))
    return groups


def real(folder: Path, data: Path) -> Groups:
    return write_clips(folder, real_pairs(str(data)))


def piv(folder: Path, data: Path) -> Groups:
    return write_clips(folder, {"piv": piv_pairs(data)})


def later_frames(folder: Path, data: Path) -> Groups:
    """The second half of each Sintel scene is fitted, and the first half is scored."""
    pairs, training = [], data / "sintel/training"
    for scene in sorted([*training.glob("clean/*"), *training.glob("final/*")]):
        frames = sorted(scene.glob("*.png"))
        early, late = frames[: len(frames) // 2], frames[len(frames) // 2 :]
        truths = {training / "flow" / scene.name / f"{one.stem}.flo": (one, two) for one, two in pairwise(early)}
        own = [
            (*read_frames(*map(str, ends)), read_flow(str(truth))) for truth, ends in truths.items() if truth.exists()
        ]
        for frame in late if own else ():
            (clip := folder / f"{scene.parent.name}_{scene.name}").mkdir(exist_ok=True)
            shutil.copy(frame, clip)
        pairs += own
    return {"sintel": pairs}


def noisy_particles(folder: Path, _: Path) -> Groups:
    """A stack to fit, and pairs of other particles in the same flow to score."""
    scored = str(folder / ".scored.tif")
    for seed, path in enumerate((str(folder / "particles.tif"), scored)):
        tifffile.imwrite(path, particles.frames(PARTICLE_FRAMES, noisy=True, seed=seed))
    (clip,), flow = find_clips([scored], Planes()), particles.true_flow()
    return {"particles": [(one.clip(0, 1), two.clip(0, 1), flow) for one, two in clip.pairs(clip.starts(1)[::5], 1)]}


CASES: dict[str, Callable[[Path, Path], Groups]] = {
    "real": real,
    "later-frames": later_frames,
    "piv": piv,
    "noisy-particles": noisy_particles,
}
