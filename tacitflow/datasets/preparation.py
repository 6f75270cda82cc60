"""A pair's way into a batch: resize, scale, crop, flip and swap. What else lies on its frames can follow it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from tacitflow.augment.views import random_window
from tacitflow.config.augmentation import GeometryConfig
from tacitflow.config.schema import DataConfig
from tacitflow.datasets.pairs import Pair
from tacitflow.footage.no_data import filled, has_data, is_whole, scorable
from tacitflow.formats.frames import Size, resize_frame, show_size
from tacitflow.utils.errors import InputError

REACH = 256  # px around a crop that are kept for full-image warping


class CropTooLarge(InputError):
    """A fault of the config, not of the pair."""


class Prepared(NamedTuple):
    frames: Sequence[np.ndarray]  # with a margin, if one was asked for
    rows: np.ndarray  # for each of theirs, the nearest in the pair's own frames
    columns: np.ndarray
    source: Size  # of the pair's own frames
    window: tuple[slice, slice] = (slice(None), slice(None))  # the crop, within `frames`
    zoom: tuple[float, float] = (1, 1)  # what u and v are multiplied by
    swapped: bool = False
    known: Sequence[np.ndarray] = ()  # if `frames` had pixels with no data, which are filled in: those to score

    @property
    def crops(self) -> list[np.ndarray]:
        return [frame[self.window] for frame in self.frames]

    def carry(self, plane: np.ndarray, name: str) -> np.ndarray:
        """... x H x W on the pair's own frames, onto the crop. Values are picked, and never mixed."""
        if plane.shape[-2:] != self.source:
            raise InputError(f"{name} is {show_size(plane.shape[-2:])}, but its frame is {show_size(self.source)}.")
        return plane[..., self.rows[self.window[0]], :][..., self.columns[self.window[1]]]

    def flipped(self, axis: int) -> "Prepared":
        places, window, zoom = [self.rows, self.columns], list(self.window), list(self.zoom)
        kept = range(len(places[axis]))[window[axis]]
        window[axis] = slice(len(places[axis]) - kept.stop, len(places[axis]) - kept.start)
        places[axis], zoom[1 - axis] = places[axis][::-1], -zoom[1 - axis]
        frames = [np.flip(frame, axis) for frame in self.frames]
        return Prepared(frames, places[0], places[1], self.source, (window[0], window[1]), (zoom[0], zoom[1]))


@runtime_checkable
class SelfCropping(Protocol):
    """A pair that picks its own crops, of any size, without preparing its whole frames."""

    def crops(self, size: Size, rng: np.random.Generator) -> Prepared: ...


def prepare_pair(
    pair: Pair, config: DataConfig, rng: np.random.Generator, uncropped: bool = False, labelled: bool = False
) -> Prepared:
    """With `uncropped`, the frames keep a margin. A `labelled` pair is never swapped."""
    changes = config.data_aug
    if (
        isinstance(pair, SelfCropping)
        and config.crop
        and not (config.train_shape or changes.scale or uncropped or labelled)
    ):
        prepared = pair.crops(config.crop, rng)
    else:
        prepared = _resized_and_cropped(pair, config, rng, REACH * uncropped)
    if changes.hflip and rng.random() < 0.5:
        prepared = prepared.flipped(1)
    if changes.vflip and rng.random() < changes.vflip:
        prepared = prepared.flipped(0)
    if changes.swap and rng.random() < 0.5 and not labelled:
        prepared = prepared._replace(frames=prepared.frames[::-1], swapped=True)
    if is_whole(*prepared.frames):
        return prepared
    known = [scorable(has_data(frame)) for frame in prepared.frames]
    return prepared._replace(frames=list(map(filled, prepared.frames)), known=known)


def _resized_and_cropped(pair: Pair, config: DataConfig, rng: np.random.Generator, margin: int) -> Prepared:
    frames = pair.frames()
    source: Size = frames[0].shape[:2]
    size = config.train_shape or source
    if config.crop and config.data_aug.scale:
        size = _scaled(size, config.crop, config.data_aug, rng)
    if config.crop and np.less(size, config.crop).any():
        raise CropTooLarge(
            f"data.data_aug.para_crop is {show_size(config.crop)}, which is larger than "
            f"the {show_size(size)} frames of {pair}."
        )
    crop = random_window(size, config.crop, rng) if config.crop else (slice(0, size[0]), slice(0, size[1]))
    y, x = (slice(max(part.start - margin, 0), part.stop + margin) for part in crop)
    return Prepared(
        [resize_frame(frame, size)[y, x] for frame in frames],
        nearest(source[0], size[0])[y],
        nearest(source[1], size[1])[x],
        source,
        (
            slice(crop[0].start - y.start, crop[0].stop - y.start),
            slice(crop[1].start - x.start, crop[1].stop - x.start),
        ),
        (size[1] / source[1], size[0] / source[0]),
    )


def _scaled(size: Size, least: Size, config: GeometryConfig, rng: np.random.Generator) -> Size:
    assert config.scale
    octaves = rng.uniform(*config.scale) + rng.uniform(-config.stretch, config.stretch, 2)
    height, width = np.maximum(np.rint(size * 2**octaves), least)
    return int(height), int(width)


def nearest(old: int, new: int) -> np.ndarray:
    """For each pixel of an axis that is resized, the old one under its centre."""
    return (2 * np.arange(new) + 1) * old // (2 * new)
