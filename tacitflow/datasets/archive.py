"""Every pair of some clips, however many: each is made when it is asked for."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

from tacitflow.datasets.clip_pairs import ClipPair
from tacitflow.datasets.stretches import Stretch
from tacitflow.footage.clip import Clip
from tacitflow.formats.frames import Size

BLOCK = 16  # pairs that are decoded together


@dataclass(frozen=True)
class Archive(Sequence[ClipPair]):
    """The pairs are in order of clip, stride and time. Cuts and repeats are among them, and raise when read.

    Each `BLOCK` of them is one stretch, or several where a clip ends within it.
    """

    clips: Sequence[Clip]
    strides: range
    shape: Size | None = None  # as in a stretch
    held: Mapping[Clip, Set[int]] = field(default_factory=dict)  # frames that are kept for validation

    @cached_property
    def _runs(self) -> list[tuple[Clip, range, int]]:
        runs = ((clip, run, stride) for clip in self.clips for run in clip.runs for stride in self.strides)
        return [(clip, run, stride) for clip, run, stride in runs if len(run) > stride]

    @cached_property
    def _firsts(self) -> list[int]:
        """The place of each run's first pair, and then the count of all."""
        return list(accumulate((len(run) - stride for _, run, stride in self._runs), initial=0))

    @property
    def files(self) -> list[str]:
        return [url for clip in self.clips for url in clip.files]

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, place: Any) -> Any:
        stretch, start = self.locate(range(len(self))[place])
        return ClipPair(stretch, start, start + stretch.stride)

    def locate(self, place: int) -> tuple[Stretch, int]:
        """The stretch that holds a pair, and the pair's first frame."""
        number = bisect_right(self._firsts, place) - 1
        (clip, run, stride), within = self._runs[number], place - self._firsts[number]
        block = within - place % BLOCK
        starts = run[:-stride][max(block, 0) : block + BLOCK]
        return Stretch(clip, run, starts, stride, self.shape, frozenset(self.held.get(clip, ()))), run[within]
