"""The pairs of some clips that are worth learning from: no repeat, no cut, nothing unreadable."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

import numpy as np

from tacitflow.footage.clip import Clip
from tacitflow.footage.continuity import classify, measure, thumbnail
from tacitflow.formats.frames import Size
from tacitflow.utils.console import Meter
from tacitflow.utils.errors import InputError

STRETCH = 48  # pairs in a row, where long footage is sampled


@dataclass(frozen=True)
class Shot:
    """Usable pairs from one stretch of a clip, with no cut among them."""

    clip: Clip
    starts: list[int]
    size: Size


@dataclass
class Scan:
    shots: list[Shot] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    unreadable: list[str] = field(default_factory=list)
    sampled: float = 1.0  # the share of the footage that was looked at

    @property
    def pairs(self) -> int:
        return sum(len(shot.starts) for shot in self.shots)

    def note(self) -> str:
        counts = {"repeated frames": self.left_out["repeat"], "cuts": self.left_out["cut"]}
        counts["unreadable frames"] = len(self.unreadable)
        notes = [f"{what} left out: {count:,}" for what, count in counts.items() if count]
        return ", ".join(notes + [f"from {self.sampled:.0%} of the footage"] * (self.sampled < 1))


def scan(clips: Sequence[Clip], stride: int, max_pairs: int | None, shown: bool = True) -> Scan:
    """Decode the clips once or, if they hold more than `max_pairs`, stretches spread evenly over them."""
    stretches = [(clip, run) for clip in clips for run in clip.runs if len(run) > stride]
    if not stretches:
        raise InputError(f"A stride of {stride} needs {stride + 1} frames in a row, and no clip has them.")
    found, total = Scan(), sum(len(run) - stride for _, run in stretches)
    if max_pairs and total > max_pairs:
        pieces = [(clip, run[at : at + STRETCH + stride]) for clip, run in stretches for at in _offsets(run, stride)]
        count = max(len(pieces) * max_pairs // total, 1)
        stretches = [pieces[(2 * place + 1) * len(pieces) // (2 * count)] for place in range(count)]
        found.sampled = sum(len(run) - stride for _, run in stretches) / total
    with Meter("reading the footage", "frames", sum(len(run) for _, run in stretches), shown=shown) as meter:
        for clip, run in stretches:
            _look_at(clip, run, stride, found, meter)
    if not found.shots:
        why = found.unreadable[0] if found.unreadable else f"nothing moves in it ({found.note()})."
        raise InputError(f"No pair of {clips[0].url} is of use: {why}")
    return found


def _offsets(run: range, stride: int) -> range:
    return range(0, len(run) - stride, STRETCH)


def _look_at(clip: Clip, run: range, stride: int, found: Scan, meter: Meter) -> None:
    sizes: dict[int, Size] = {}

    def thumbnails() -> Iterator[np.ndarray | None]:
        for place, frame in zip(run, clip.tolerant(run), strict=True):
            meter.advance()
            if isinstance(frame, InputError):
                found.unreadable.append(str(frame))
                yield None
            else:
                sizes[place] = frame.shape[:2]
                yield clip.scale.apply(thumbnail(frame))

    steps = [measure(before, after) for before, after in pairwise(thumbnails())]
    resized = [place for place in run[:-1] if sizes.get(place) != sizes.get(place + 1)]
    if len(run) == 2 and resized and len(sizes) == 2:
        first, second = clip.read(run)
        try:
            clip.check_sizes(run[0], first, run[1], second)
        except InputError as error:
            found.unreadable.append(str(error))
    kinds = dict(zip(run, classify(steps), strict=False)) | dict.fromkeys(resized, "cut")
    found.left_out.update(kind for place, kind in kinds.items() if place in sizes and place + 1 in sizes)
    for is_cut, group in groupby(kinds, key=lambda place: kinds[place] == "cut"):
        places = list(group)
        starts = places[: max(len(places) - stride + 1, 0)]
        moving = [at for at in starts if any(kinds[at + step] == "motion" for step in range(stride))]
        if moving and not is_cut:
            found.shots.append(Shot(clip, moving, sizes[moving[0]]))
