"""Which steps from one frame to the next are motion, and which are repeats or cuts."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeVar

import cv2
import numpy as np

from tacitflow.footage.dis import dis_flow
from tacitflow.footage.no_data import filled, shrunk

THUMBNAIL = 160  # px on the longer side
AROUND = 4  # steps on each side that a step is compared with
REPEAT = 0.2  # of the change on both sides; lossy coding keeps a repeat from being exact
CUT = 1.8  # times the usual misfit
SMALLEST_CUT = 0.35

Kind = Literal["motion", "repeat", "cut"]
Value = TypeVar("Value")


class Step(NamedTuple):
    change: float  # the mean difference, in the block where it is greatest
    misfit: float  # what is left once the frames are aligned, in units of their deviation


def thumbnail(frame: np.ndarray) -> np.ndarray:
    """A small copy of a frame as it is stored."""
    shrink = max(max(frame.shape[:2]) / THUMBNAIL, 1)
    height, width = (max(round(side / shrink), 1) for side in frame.shape[:2])
    if frame.dtype in (np.uint8, np.uint16):  # the types that OpenCV resizes as they are
        return cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA)
    return shrunk(frame.astype(np.float32), (height, width)).astype(frame.dtype)


def measure(first: np.ndarray | None, second: np.ndarray | None) -> Step:
    """From two RGB float thumbnails. A missing one, or a change of size, is a cut."""
    if first is None or second is None or first.shape != second.shape:
        return Step(np.inf, np.inf)
    both = np.isfinite(first + second)
    first, second = (filled(np.where(both, frame, np.nan)).mean(axis=-1) for frame in (first, second))
    change = float(cv2.resize(np.abs(first - second), (8, 8), interpolation=cv2.INTER_AREA).max())
    known = both[..., 0] if both.any() else ~both[..., 0]
    one, two = ((image - image.mean()) / (image[known].std() + 1e-6) for image in (first, second))
    flow = dis_flow(0.5 + one / 6, 0.5 + two / 6, cv2.DISOPTICAL_FLOW_PRESET_FAST)
    y, x = np.indices(one.shape, np.float32)
    warped = cv2.remap(two, x + flow[..., 0], y + flow[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return Step(change, float(np.abs(one - warped)[known].mean()))


def classify(steps: Sequence[Step], stride: int = 1) -> list[Kind]:
    """Each of a run of steps, against those around it. So slow motion is no repeat, and fast motion no cut.

    Steps over `stride` frames overlap, so that many span each cut.
    """
    cuts = [_is_cut(step, _sides(steps, place, stride)) for place, step in enumerate(steps)]
    changes = [0 if cut else step.change for step, cut in zip(steps, cuts, strict=True)]
    repeats = [change <= REPEAT * min(map(max, _sides(changes, n)), default=0) for n, change in enumerate(changes)]
    return ["cut" if cut else "repeat" if repeat else "motion" for cut, repeat in zip(cuts, repeats, strict=True)]


def _sides(values: Sequence[Value], place: int, stride: int = 1) -> list[Sequence[Value]]:
    reach = AROUND * stride
    before, after = (
        values[max(place - reach, place % stride) : place : stride],
        values[place + stride : place + reach + 1 : stride],
    )
    return [side for side in (before, after) if side]


def _is_cut(step: Step, sides: list[Sequence[Step]]) -> bool:
    if not sides or step.misfit == np.inf:
        return step.misfit == np.inf
    # A third of the way down: another cut may be near, and most steps may be repeats.
    misfits = sorted((other.misfit for side in sides for other in side), reverse=True)
    return step.misfit > max(CUT * misfits[(len(misfits) - 1) // 3], SMALLEST_CUT)
