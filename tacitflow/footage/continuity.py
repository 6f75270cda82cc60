"""Which steps from one frame to the next are motion, and which are repeats or cuts."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple, TypeVar

import cv2
import numpy as np

from tacitflow.footage.clip import Clip
from tacitflow.footage.dis import dis_flow
from tacitflow.footage.no_data import filled, shrunk

THUMBNAIL = 160  # px on the longer side
CLOSE_UP = 128  # px on a side
AROUND = 4  # steps on each side that a step is compared with
REPEAT = 0.2  # of the change on both sides; lossy coding keeps a repeat from being exact
CUT = 1.8  # times the usual misfit
SMALLEST_CUT = 0.35
ALTERNATE = 1.2  # times the misfit of both neighbours; so little counts only if it holds throughout
FINE = 3  # px; fine detail is what a blur of this deviation removes
UNRELATED = 0.3  # frames of different particles correlate less than this
DOUBLED = 0.05  # of the change on both sides
MOST_CHANNELS = 4  # that are looked for in a clip whose neighbours all differ

Kind = Literal["motion", "repeat", "cut"]
Value = TypeVar("Value")


class Step(NamedTuple):
    change: float  # the mean difference, in the block where it is greatest
    misfit: float  # what is left once the frames are aligned, in units of their deviation
    match: float = 0.0  # how well the middle of large frames correlates; their thumbnails hide particles


def thumbnail(frame: np.ndarray) -> np.ndarray:
    """A small copy of a frame as it is stored."""
    shrink = max(max(frame.shape[:2]) / THUMBNAIL, 1)
    height, width = (max(round(side / shrink), 1) for side in frame.shape[:2])
    if frame.dtype in (np.uint8, np.uint16):  # the types that OpenCV resizes as they are
        return cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA)
    return shrunk(frame.astype(np.float32), (height, width)).astype(frame.dtype)


def glimpses(frame: np.ndarray) -> list[np.ndarray]:
    """Its thumbnail and, of a large frame, the middle at full size."""
    if max(frame.shape[:2]) <= 2 * THUMBNAIL:
        return [thumbnail(frame)]
    top, left = (max(side - CLOSE_UP, 0) // 2 for side in frame.shape[:2])
    return [thumbnail(frame), frame[top : top + CLOSE_UP, left : left + CLOSE_UP]]


def measure_glimpses(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> Step:
    """A frame that could not be read has none."""
    if not first or not second:
        return measure(None, None)
    step = measure(first[0], second[0])
    if len(first) == len(second) == 2 and first[1].shape == second[1].shape:
        return step._replace(match=_correlation_peak(first[1], second[1]))
    return step


def _correlation_peak(first: np.ndarray, second: np.ndarray) -> float:
    greys = (filled(frame).mean(axis=-1) for frame in (first, second))
    one, two = (grey - cv2.GaussianBlur(grey, (0, 0), FINE) for grey in greys)
    correlation = np.fft.irfft2(np.fft.rfft2(one).conj() * np.fft.rfft2(two), one.shape)
    return float(correlation.max() / (one.size * one.std() * two.std() + 1e-12))


def measure_run(thumbnails: Sequence[np.ndarray | None]) -> list[Step]:
    """Steps for `classify`. Aligning the frames takes most of the time, and is left out if none could be a cut."""
    steps = [measure(*both, align=False) for both in pairwise(thumbnails)]
    may_be_cut = any(SMALLEST_CUT < step.misfit < np.inf for step in steps)
    return [measure(*both) for both in pairwise(thumbnails)] if may_be_cut else steps


def measure(first: np.ndarray | None, second: np.ndarray | None, align: bool = True) -> Step:
    """From two RGB float thumbnails. A missing one, or a change of size, is a cut."""
    if first is None or second is None or first.shape != second.shape:
        return Step(np.inf, np.inf)
    both = np.isfinite(first + second)
    first, second = (filled(np.where(both, frame, np.nan)).mean(axis=-1) for frame in (first, second))
    change = float(cv2.resize(np.abs(first - second), (8, 8), interpolation=cv2.INTER_AREA).max())
    known = both[..., 0] if both.any() else ~both[..., 0]
    one, two = ((image - image.mean()) / (image[known].std() + 1e-6) for image in (first, second))
    if not align:
        return Step(change, float(np.abs(one - two)[known].mean()))
    flow = dis_flow(0.5 + one / 6, 0.5 + two / 6, cv2.DISOPTICAL_FLOW_PRESET_FAST)
    y, x = np.indices(one.shape, np.float32)
    warped = cv2.remap(two, x + flow[..., 0], y + flow[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return Step(change, float(np.abs(one - warped)[known].mean()))


def classify(steps: Sequence[Step], stride: int = 1, double_frames: bool = False) -> list[Kind]:
    """Each of a run of steps, against those around it. So slow motion is no repeat, and fast motion no cut.

    Steps over `stride` frames overlap, so that many span each cut. Double frames are unlike one another, so each is
    motion unless it is unreadable or its frames are equal.
    """
    if double_frames:
        return ["cut" if step.misfit == np.inf else "motion" if step.change else "repeat" for step in steps]
    cuts = [_is_cut(step, _sides(steps, place, stride)) for place, step in enumerate(steps)]
    if stride == 1 and (first := _alternation(steps, _fits_worse)) is not None:  # these hide each other from `_is_cut`
        cuts[first::2] = [step.misfit > SMALLEST_CUT for step in steps[first::2]]
    changes = [0 if cut else step.change for step, cut in zip(steps, cuts, strict=True)]
    repeats = [change <= REPEAT * min(map(max, _sides(changes, n)), default=0) for n, change in enumerate(changes)]
    return ["cut" if cut else "repeat" if repeat else "motion" for cut, repeat in zip(cuts, repeats, strict=True)]


def pairing_warning(clip: Clip, start: int, steps: Sequence[Step]) -> str | None:
    """If the steps between neighbours from `start` on look like those of double frames, or of channels in turn."""
    return alternation_warning(steps, clip.url) or _channels_warning(clip, start, steps)


def _channels_warning(clip: Clip, start: int, steps: Sequence[Step]) -> str | None:
    """Frames are read again only if every step looks like a cut."""
    if len(steps) < 2 or not SMALLEST_CUT < (best := min(step.misfit for step in steps)) < np.inf:
        return None
    places = range(start, start + min(len(steps), MOST_CHANNELS) + 1)
    first, *later = (
        clip.scale.apply(thumbnail(clip.masked(start, frame))) if isinstance(frame, np.ndarray) else None
        for frame in clip.tolerant(places)
    )
    for count, other in enumerate(later[1:], 2):
        if CUT * measure(first, other).misfit < best:
            return (
                f"The frames of {clip.url} are unlike their neighbours, but like those {count} apart. "
                f"If they are channels in turn, add --interleaved {count} and a --channel."
            )
    return None


def alternation_warning(steps: Sequence[Step], url: str) -> str | None:
    """If every second step looks like a cut, as those between double frames do."""
    if (first := _alternation(steps, lambda far, near: _fits_worse(far, near) or _is_unrelated(far, near))) is None:
        return None
    advice = "add --double-frame" + ", and remove the first frame, which has no partner" * (first == 0)
    return f"Every second pair of {url} looks like a cut. If these are double frames, {advice}."


def _alternation(steps: Sequence[Step], is_worse: Callable[[Step, Step], bool]) -> int | None:
    """0 or 1, if every second step from that one on is worse than its neighbours."""
    for first in (1, 0):
        places = range(first, len(steps), 2)
        both = [(steps[at], steps[at + way]) for at in places for way in (-1, 1) if 0 <= at + way < len(steps)]
        # Footage that shows each frame twice alternates too, but with next to no change.
        worse = sum(is_worse(far, near) and near.change > DOUBLED * far.change for far, near in both)
        if len(places) > 1 and worse >= 0.8 * len(both):
            return first
    return None


def _fits_worse(step: Step, other: Step) -> bool:
    return step.misfit > max(ALTERNATE * other.misfit, SMALLEST_CUT)


def _is_unrelated(step: Step, other: Step) -> bool:
    return step.match < min(other.match / CUT, UNRELATED)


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
