"""A pair's way into a batch: resize, scale, crop, flip and swap. What else lies on its frames can follow it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from tacitflow.augment.views import random_window
from tacitflow.config.augmentation import GeometryConfig
from tacitflow.config.schema import DataConfig
from tacitflow.datasets.pairs import ListedPair, Pair, context_of
from tacitflow.datasets.shrinking import shrunk_window
from tacitflow.footage.neighbours import ALONE, PairContext
from tacitflow.footage.no_data import filled, has_data, is_whole, scorable
from tacitflow.formats.frames import Size, resize_frame, show_size
from tacitflow.utils.errors import InputError

REACH = 256  # px around a crop that are kept for full-image warping

Zoom = float | np.ndarray  # new pixels for each old one, perhaps by row or column of the crop; negative where mirrored


class CropTooLarge(InputError):
    """A fault of the config, not of the pair."""


class Prepared(NamedTuple):
    frames: Sequence[np.ndarray]  # with a margin, if one was asked for
    rows: np.ndarray  # for each of theirs, the nearest in the pair's own frames
    columns: np.ndarray
    source: Size  # of the pair's own frames
    window: tuple[slice, slice] = (slice(None), slice(None))  # the crop, within `frames`
    label: np.ndarray | None = None  # the pair's flow on the crop, H x W x 2
    swapped: bool = False
    zoom: tuple[Zoom, Zoom] = (1.0, 1.0)  # down and across
    known: Sequence[np.ndarray] = ()  # if `frames` had pixels with no data, which are filled in: those to score
    context: PairContext = ALONE  # the frames around the pair, on the crop

    @property
    def crops(self) -> list[np.ndarray]:
        return [frame[self.window] for frame in self.frames]

    def carry(self, plane: np.ndarray, name: str) -> np.ndarray:
        """... x H x W on the pair's own frames, onto the crop. Values are picked, and never mixed."""
        if plane.shape[-2:] != self.source:
            raise InputError(f"{name} is {show_size(plane.shape[-2:])}, but its frame is {show_size(self.source)}.")
        return plane.take(self.rows[self.window[0]], axis=-2).take(self.columns[self.window[1]], axis=-1)

    def carry_flow(self, flow: np.ndarray, name: str) -> np.ndarray:
        """As `carry`, for H x W x 2 flow, whose vectors are scaled and mirrored with the frames."""
        u, v = self.carry(flow.transpose(2, 0, 1), name)
        planes = np.stack([u * self.zoom[1], v * np.reshape(self.zoom[0], (-1, 1))], dtype=np.float32)
        return planes.transpose(1, 2, 0)  # a batch takes planes, so they stay apart in memory

    def flipped(self, axis: int) -> "Prepared":
        places, window = [self.rows, self.columns], list(self.window)
        kept = range(len(places[axis]))[window[axis]]
        window[axis] = slice(len(places[axis]) - kept.stop, len(places[axis]) - kept.start)
        places[axis] = places[axis][::-1]
        label = (
            None
            if self.label is None
            else np.flip(self.label, axis) * np.array((-1, 1) if axis else (1, -1), np.float32)
        )
        frames = [np.flip(frame, axis) for frame in self.frames]
        down, across = (-np.flip(each) if at == axis else each for at, each in enumerate(self.zoom))
        flipped = Prepared(frames, places[0], places[1], self.source, (window[0], window[1]), label)
        return flipped._replace(zoom=(down, across), context=self.context.changed(lambda frame: np.flip(frame, axis)))


@runtime_checkable
class SelfCropping(Protocol):
    """A pair that picks its own crops, of any size, without preparing its whole frames."""

    def crops(self, size: Size, rng: np.random.Generator, neighbours: int) -> Prepared: ...


def prepare_pair(
    pair: Pair,
    config: DataConfig,
    rng: np.random.Generator,
    uncropped: bool = False,
    label: np.ndarray | None = None,
    has_truth: bool = False,
    neighbours: int = 0,
) -> Prepared:
    """With `uncropped`, the frames keep a margin. A pair with a pseudo-`label` or ground truth is never swapped.

    Up to so many `neighbours` on each side follow the pair. They take no random draw.
    """
    changes, labelled = config.data_aug, has_truth or label is not None
    crop = None if config.train_shape or changes.scale or uncropped else config.crop  # unless whole frames are needed
    if crop and (changes.shrinks or isinstance(pair, ListedPair)):  # a user's pairs may be smaller than the crop
        prepared = _shrunk(pair, crop, changes.shrinks or (1,), rng, label, neighbours)
    elif crop and isinstance(pair, SelfCropping) and not labelled:
        prepared = pair.crops(crop, rng, neighbours)
    else:
        prepared = _resized_and_cropped(pair, config, rng, REACH * uncropped, label, neighbours)
    if changes.hflip and rng.random() < 0.5:
        prepared = prepared.flipped(1)
    if changes.vflip and rng.random() < changes.vflip:
        prepared = prepared.flipped(0)
    if changes.swap and rng.random() < 0.5 and not labelled:
        prepared = prepared._replace(frames=prepared.frames[::-1], swapped=True, context=prepared.context.swapped())
    prepared = prepared._replace(context=prepared.context.changed(filled))
    if is_whole(*prepared.frames):
        return prepared
    known = [scorable(has_data(frame)) for frame in prepared.frames]
    return prepared._replace(frames=list(map(filled, prepared.frames)), known=known)


def _frames(pair: Pair, label: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    frames = pair.frames()
    if label is not None and label.shape[:2] != frames[0].shape[:2]:
        raise InputError(f"{pair} is {show_size(frames[0].shape)}, but its label is {show_size(label.shape)}.")
    return frames


def _shrunk(
    pair: Pair,
    crop: Size,
    shrinks: Sequence[float],
    rng: np.random.Generator,
    label: np.ndarray | None,
    neighbours: int,
) -> Prepared:
    frames = _frames(pair, label)
    view = shrunk_window(frames, crop, shrinks, rng)
    crops, carried = list(map(view.picture, frames)), None if label is None else view.flow(label)
    zoom = view.signed_zoom(0), view.signed_zoom(1)
    context = context_of(pair, frames, neighbours, neighbours).changed(view.picture)
    return Prepared(
        crops, view.places(0), view.places(1), frames[0].shape[:2], label=carried, zoom=zoom, context=context
    )


def _resized_and_cropped(
    pair: Pair, config: DataConfig, rng: np.random.Generator, margin: int, label: np.ndarray | None, neighbours: int
) -> Prepared:
    frames = _frames(pair, label)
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
    prepared = Prepared(
        [resize_frame(frame, size)[y, x] for frame in frames],
        nearest(source[0], size[0])[y],
        nearest(source[1], size[1])[x],
        source,
        (
            slice(crop[0].start - y.start, crop[0].stop - y.start),
            slice(crop[1].start - x.start, crop[1].stop - x.start),
        ),
        zoom=(size[0] / source[0], size[1] / source[1]),
        context=context_of(pair, frames, neighbours, neighbours).changed(lambda frame: resize_frame(frame, size)[crop]),
    )
    return prepared if label is None else prepared._replace(label=prepared.carry_flow(label, "The label"))


def _scaled(size: Size, least: Size, config: GeometryConfig, rng: np.random.Generator) -> Size:
    assert config.scale
    octaves = rng.uniform(*config.scale) + rng.uniform(-config.stretch, config.stretch, 2)
    height, width = np.maximum(np.rint(size * 2**octaves), least)
    return int(height), int(width)


def nearest(old: int, new: int) -> np.ndarray:
    """For each pixel of an axis that is resized, the old one under its centre."""
    return (2 * np.arange(new) + 1) * old // (2 * new)
