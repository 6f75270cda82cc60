"""The region of a clip to measure: one mask for all its frames, or one for each. A label image tells regions apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np


@dataclass(frozen=True, eq=False)
class Masks:
    name: str  # as the user gave it
    files: Sequence[str]
    read: Callable[[int], np.ndarray]  # a mask by its number: H x W whole numbers, 0 outside
    count: int
    frames_each: int = 1  # that one mask of several serves
    label_values: Sequence[int] = ()  # sorted; none for a plain mask
    coloured: bool = False  # the labels are colours, as 0xRRGGBB

    def covers(self, place: int) -> bool:
        """The last frame may have no mask of its own. Then all of it may be matched."""
        return self.count == 1 or place // self.frames_each < self.count

    def labels(self, place: int) -> np.ndarray:
        """For the frame at this place."""
        return _remembered(self, min(place // self.frames_each, self.count - 1))

    def label_name(self, value: int) -> str:
        return f"#{value:06x}" if self.coloured else str(value)


@lru_cache(maxsize=2)
def _remembered(masks: Masks, number: int) -> np.ndarray:
    return masks.read(number)
