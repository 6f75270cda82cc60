"""The pairs of some clips that are worth learning from: no repeat, no cut, nothing unreadable."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

import numpy as np

from tacitflow.datasets.clip_pairs import ClipPair
from tacitflow.footage.clip import Clip
from tacitflow.footage.continuity import AROUND, classify, glimpses, measure_glimpses, pairing_warning
from tacitflow.footage.no_data import has_data
from tacitflow.formats.frames import Size
from tacitflow.utils.console import Meter
from tacitflow.utils.errors import InputError

STRETCH = 48  # pairs in a row, where long footage is sampled


@dataclass(frozen=True)
class Shot:
    """Usable pairs from one stretch of a clip, with no cut among them."""

    clip: Clip
    starts: list[int]
    stride: int
    size: Size
    cover: np.ndarray | None = None  # a thumbnail of where any of its stretch has data, unless that is everywhere


@dataclass
class Scan:
    shots: list[Shot] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    unreadable: list[str] = field(default_factory=list)
    doubts: dict[Clip, str] = field(default_factory=dict)
    sampled: float = 1.0  # the share of the footage that was looked at

    @property
    def pairs(self) -> int:
        return sum(len(shot.starts) for shot in self.shots)

    def note(self) -> str:
        counts = {"repeated frames": self.left_out["repeat"], "cuts": self.left_out["cut"]}
        counts["unreadable frames"] = len(self.unreadable)
        notes = [f"{what} left out: {count:,}" for what, count in counts.items() if count]
        return ", ".join(notes + [f"from {self.sampled:.0%} of the footage"] * (self.sampled < 1))


def scan(clips: Sequence[Clip], strides: range, max_pairs: int | None, shown: bool = True) -> Scan:
    """Decode the clips once or, if they hold more than `max_pairs`, stretches spread evenly over them."""
    stride = strides[0]
    # Double frames are read in one pass too, since seeking for each pair would be slow.
    runs = [(clip, run) for clip in clips for run in ([range(len(clip))] if clip.double_frames else clip.runs)]
    stretches = [(clip, run) for clip, run in runs if len(run) > stride]
    if not stretches:
        raise InputError(f"A stride of {stride} needs {stride + 1} frames in a row, and no clip has them.")
    found, total = Scan(), _pair_count(stretches, strides)
    if max_pairs and total > max_pairs:
        pieces = [(clip, piece) for clip, run in stretches for piece in _pieces(clip, run, strides)]
        count = max(len(pieces) * max_pairs // total, 1)
        stretches = [pieces[(2 * place + 1) * len(pieces) // (2 * count)] for place in range(count)]
        found.sampled = _pair_count(stretches, strides) / total
    with Meter("reading the footage", "frames", sum(len(run) for _, run in stretches), shown=shown) as meter:
        for clip, run in stretches:
            _look_at(clip, run, strides, found, meter)
    if not found.shots:
        why = found.unreadable[0] if found.unreadable else f"nothing moves in it ({found.note()})."
        raise InputError(f"No pair of {clips[0].url} is of use: {why}")
    return found


def doubt_about(pair: ClipPair) -> str | None:
    """Whether the frames around a pair look like double frames, or like channels in turn."""
    clip, scale = pair.chunk.clip, pair.chunk.scale
    run = next(run for run in clip.runs if pair.first in run)
    places = run[max(run.index(pair.first) - AROUND, 0) // 2 * 2 :][: 2 * AROUND + 1]
    seen = [
        [] if isinstance(frame, InputError) else list(map(scale.apply, glimpses(clip.masked(place, frame))))
        for place, frame in zip(places, clip.tolerant(places), strict=True)
    ]
    steps = [measure_glimpses(*both) for both in pairwise(seen)]
    return None if clip.double_frames else pairing_warning(clip, places.start, steps)


def _pair_count(stretches: Sequence[tuple[Clip, range]], strides: range) -> int:
    return sum(len(run) // 2 if clip.double_frames else len(run[n:]) for clip, run in stretches for n in strides)


def _pieces(clip: Clip, run: range, strides: range) -> Iterator[range]:
    overlap = 0 if clip.double_frames else strides[-1]
    return (run[at : at + STRETCH + overlap] for at in range(0, len(run) - strides[0], STRETCH))


def _look_at(clip: Clip, run: range, strides: range, found: Scan, meter: Meter) -> None:
    sizes: dict[int, Size] = {}
    covers: dict[Size, np.ndarray] = {}

    def seen() -> Iterator[list[np.ndarray]]:
        for place, frame in zip(run, clip.tolerant(run), strict=True):
            meter.advance()
            if isinstance(frame, InputError):
                found.unreadable.append(str(frame))
                yield []
                continue
            size = sizes[place] = frame.shape[:2]
            own = [clip.scale.apply(each) for each in glimpses(clip.masked(place, frame))]
            if not clip.masks or clip.masks.covers(place):
                covers[size] = has_data(own[0]) | covers.get(size, False)
            yield own

    firsts = run[:-1:2] if clip.double_frames else run[:-1]
    neighbours = zip(run, pairwise(seen()), strict=False)
    steps = [measure_glimpses(*both) for place, both in neighbours if place in firsts]
    resized = [place for place in firsts if sizes.get(place) != sizes.get(place + 1)]
    for place in resized if len(run) == 2 or clip.double_frames else ():  # elsewhere, a new size is a cut
        if place in sizes and place + 1 in sizes:
            first, second = clip.read([place, place + 1])
            try:
                clip.check_sizes(place, first, place + 1, second)
            except InputError as error:
                found.unreadable.append(str(error))
    if not clip.double_frames and clip not in found.doubts and (doubt := pairing_warning(clip, run.start, steps)):
        found.doubts[clip] = doubt
    kinds = dict(zip(firsts, classify(steps, 1, clip.double_frames), strict=True)) | dict.fromkeys(resized, "cut")
    found.left_out.update(kind for place, kind in kinds.items() if place in sizes and place + 1 in sizes)
    for (is_cut, _), group in groupby(kinds, key=lambda place: (kinds[place] == "cut", sizes.get(place))):
        places = list(group)
        for stride in () if is_cut else strides:
            starts = places[: max(len(places) - stride + 1, 0)]
            if moving := [at for at in starts if any(kinds[at + step] == "motion" for step in range(stride))]:
                cover = covers[size := sizes[moving[0]]]
                found.shots.append(Shot(clip, moving, stride, size, None if cover.all() else cover))
