"""Pairs from a clip, decoded a few at a time, and the crops that are trained on."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tacitflow.datasets.preparation import Prepared, nearest
from tacitflow.datasets.stretches import Stretch
from tacitflow.datasets.windows import WHOLE, Window, busy_window
from tacitflow.footage.clip import Clip
from tacitflow.footage.intensity import Scale
from tacitflow.footage.no_data import shrunk
from tacitflow.footage.readers.images import Images
from tacitflow.formats.frames import Size

CACHE_BYTES = 512 << 20  # of decoded frames, in each process
SHRINKS = (1, 1, 2, 3)  # a crop shows this many times its size, so that large motion stays within it


@dataclass(frozen=True)
class Chunk:
    """Frames of a clip that are decoded together."""

    clip: Clip
    places: tuple[int, ...]
    own_scale: Scale | None = None  # in place of the clip's

    @property
    def scale(self) -> Scale:
        return self.own_scale or self.clip.scale

    def both(self, first: int, second: int) -> tuple[np.ndarray, np.ndarray]:
        frames = self._frames()
        return frames[first], frames[second]

    def _frames(self) -> dict[int, np.ndarray]:
        if self not in _cache:
            _cache[self] = dict(zip(self.places, self.clip.read(self.places), strict=True))
            while len(_cache) > 1 and _cached_bytes() > CACHE_BYTES:
                _cache.popitem(last=False)
        _cache.move_to_end(self)
        return _cache[self]


_cache: OrderedDict[Chunk, dict[int, np.ndarray]] = OrderedDict()


def _cached_bytes() -> int:
    return sum(frame.nbytes for frames in _cache.values() for frame in frames.values())


@dataclass(frozen=True)
class ClipPair:
    chunk: Chunk | Stretch
    first: int
    second: int
    window: Window = WHOLE  # the part of the frames that may be used

    def __str__(self) -> str:
        return self.chunk.clip.where(self.first)

    @property
    def files(self) -> Sequence[str]:
        clip = self.chunk.clip
        return [clip.urls[self.first], clip.urls[self.second]] if isinstance(clip, Images) else clip.files

    def frames(self) -> tuple[np.ndarray, np.ndarray]:
        first, second = map(self.chunk.scale.apply, self._stored())
        return first, second

    def truth(self) -> None:
        return None

    def earlier(self) -> "ClipPair | None":
        """Of a pair of an archive, which lists none: the pair that ends where it begins."""
        start = 2 * self.first - self.second
        if not isinstance(self.chunk, Stretch) or start not in self.chunk.run:
            return None
        return ClipPair(replace(self.chunk, starts=range(start, start + 1)), start, self.first)

    def crops(self, size: Size, rng: np.random.Generator) -> Prepared:
        """Frames smaller than the crop are mirrored to fill it."""
        stored, scale = self._stored(), self.chunk.scale
        shape = np.array(stored[0].shape[:2])
        shrink = max(min(rng.choice(SHRINKS), (shape / size).min()), 1)
        height, width = np.minimum(shrink * np.array(size), shape).astype(int).tolist()
        window = busy_window(stored, (height, width), rng, scale.apply)

        def crop(frame: np.ndarray) -> np.ndarray:
            part = scale.apply(frame[window]).clip(0, 1)
            if shrink > 1:
                return shrunk(part, size)
            return np.pad(part, ((0, size[0] - height), (0, size[1] - width), (0, 0)), mode="symmetric")

        rows, columns = (
            part.start + (nearest(old, new) if shrink > 1 else np.pad(np.arange(old), (0, new - old), mode="symmetric"))
            for part, old, new in zip(window, (height, width), size, strict=True)
        )
        return Prepared([crop(frame) for frame in stored], rows, columns, stored[0].shape[:2])

    def _stored(self) -> tuple[np.ndarray, np.ndarray]:
        first, second = self.chunk.both(self.first, self.second)
        self.chunk.clip.check_sizes(self.first, first, self.second, second)
        masked = self.chunk.clip.masked
        return masked(self.first, first, self.window), masked(self.second, second, self.window)
