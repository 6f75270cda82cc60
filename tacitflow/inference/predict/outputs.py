"""The base class of the formats of `predict`, and what each is given to write."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from tacitflow import storage
from tacitflow.footage.clip import Clip
from tacitflow.formats.frames import Size
from tacitflow.inference.motion.pairs import Asked
from tacitflow.inference.motion.validity import Lack
from tacitflow.inference.predict.options import Options
from tacitflow.inference.predict.units import Units

WAYS = ("", "_backward")
MEASURING = frozenset({"--pixel-size", "--y-up"})
OF_FIELDS = MEASURING | {"--derive", "--grid", "--mean"}

Note = Literal["", "repeat"] | Lack  # on a pair


@dataclass(frozen=True)
class Target:
    url: str
    is_file: bool  # or a folder
    clip: Clip
    starts: Sequence[int]
    size: Size
    options: Options
    units: Units | None  # if a format needs them
    asked: Asked  # of each pair, by the flags and the formats


class Scales(NamedTuple):
    """What is drawn at full colour."""

    speed: float  # px
    limits: Mapping[str, float]  # of the derived fields


@dataclass(frozen=True)
class Result:
    """Its images are NaN where the flow is unknown."""

    index: int  # among the clip's pairs
    start: int
    frame: np.ndarray
    flows: list[np.ndarray]  # forward and, if asked for, backward
    valid: list[np.ndarray]  # H x W bool: of as many of the flows as a format needs it for
    lack: Lack | None  # why no pixel is valid
    occluded: np.ndarray | None  # H x W of 0 and 1
    uncertainty: np.ndarray | None  # H x W, in px
    derived: Mapping[str, np.ndarray]  # H x W, in the user's units
    scales: Scales


class Output(ABC):
    """It keeps no unsaved work between two pairs, so the process may end at any moment."""

    suffixes: ClassVar[tuple[str, ...]]  # that a file of it may end in; in a folder, the first
    name: ClassVar[str] = ""  # in a folder: of the file, or what follows each frame's name
    per_pair = False
    coloured = False
    measured = False  # it holds speeds, not displacements
    holds_fields = False  # it holds the planes of `Quantities`
    needs_valid = False
    heeds: ClassVar[frozenset[str]] = frozenset()  # of the flags that only some formats do; one stands for all scales

    @classmethod
    def writers(cls, options: Options, suffix: str | None) -> list[type["Output"]]:
        """All that choosing this format writes, into a folder or into one file that has this suffix. It may refuse."""
        return [cls]

    def __init__(self, target: Target) -> None:
        self.target = target
        self.url = target.url if target.is_file else storage.join(target.url, self.name + self.suffixes[0])

    def urls(self) -> Iterator[str]:
        yield self.url

    @abstractmethod
    def open(self, drafts: Path, finished: int) -> int:
        """Take up the work in a local folder. Gives how many of the pairs that were `finished` before it still has."""

    @abstractmethod
    def write(self, result: Result) -> None:
        """Pairs come in order, from the count that `open` gave."""

    def publish(self, notes: Sequence[Note]) -> None:  # noqa: B027
        """Put a file of as many pairs as there are `notes` in its place. Short of the end, the drafts stay usable."""
