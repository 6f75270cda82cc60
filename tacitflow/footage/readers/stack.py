"""Stacks: TIFF files (plain, ImageJ's and OME's) and NumPy arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from math import prod

import numpy as np

from tacitflow import storage
from tacitflow.footage.clip import Clip, Stored
from tacitflow.footage.planes import Planes
from tacitflow.footage.readers.arrays.axes import Layout
from tacitflow.footage.readers.arrays.look import can_hold
from tacitflow.footage.readers.arrays.npy import npy_series
from tacitflow.footage.readers.arrays.ome import COMPANION_SUFFIX, companion_series
from tacitflow.footage.readers.arrays.parts import Handles, Index, Part, Series
from tacitflow.footage.readers.arrays.tiff import tiff_series
from tacitflow.formats.frames import check_frame_size
from tacitflow.utils.errors import InputError

TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
STACK_SUFFIXES = (*TIFF_SUFFIXES, ".npy", COMPANION_SUFFIX)


class Stack(Clip):
    """One series of a file; by default, the first. A file of one time step is a stack of length 1."""

    def __init__(self, url: str, planes: Planes, series: Series | None = None) -> None:
        series = series or _series_in(url, planes)[0]
        self.url, self.name, self.series = series.files[0], series.name, series
        self._planes, self._layout = planes, Layout(self.url, series.parts, planes)
        check_frame_size((self._layout.length("Y"), self._layout.length("X")), self.url)
        first = series.parts[0]
        if planes.nodata is not None and not can_hold(first.dtype, planes.nodata):
            raise InputError(f"--nodata {planes.nodata:g} cannot occur in {self.url}, which is {first.dtype.name}.")
        self.doubtful = first.doubtful and len(series.parts) == 1 and not planes.axes  # 3 or 4 frames, or one in colour
        self.map_grid = series.map_grid
        self._seconds = self._own_times(first)
        size, interval = series.calibration.pixel_size, series.calibration.interval
        if interval is None and self._seconds is not None:
            interval = float(np.median(np.diff(self._seconds)))
        size = (size[1], size[0]) if size and first.look.transposed else size
        self.calibration = series.calibration._replace(pixel_size=size, interval=interval)

    def __len__(self) -> int:
        return self._layout.length("T")

    @property
    def files(self) -> Sequence[str]:
        return list(dict.fromkeys([*self.series.files, *self.series.described_in]))

    def seconds(self, place: int) -> float | None:
        return None if self._seconds is None else float(self._seconds[place])

    def read(self, places: Sequence[int]) -> Iterator[np.ndarray]:
        with Handles() as handles:
            for place in places:
                yield reduce(np.fmax, (self._plane(handles, *plane) for plane in self._layout.planes(place)))

    def stored(self, places: Sequence[int]) -> Iterator[Stored]:
        layout, look = self._layout, self.series.parts[0].look
        fill = look.nodata if self._planes.nodata is None else self._planes.nodata
        with Handles() as handles:
            for place in places:
                slices = []
                for channels in layout.every_plane(place):
                    frames = ((part, part.pixels.take(handles, part.shape, index)) for part, index in channels)
                    slices.append(np.dstack([self._as_stored(*each) for each in frames]))
                yield Stored(np.stack(slices), fill, is_rgb="C" not in layout.axes and slices[0].shape[2] == 3)

    def _as_stored(self, part: Part, values: np.ndarray) -> np.ndarray:
        axes = [axis for axis in self._layout.axes if axis in "SYX"]
        return part.look._replace(nodata=None).shown(
            np.moveaxis(values, axes.index("S"), -1) if "S" in axes else values, None
        )

    def _plane(self, handles: Handles, part: Part, index: Index) -> np.ndarray:
        stored, kept = part.pixels.take(handles, part.shape, index), self._layout.kept
        frame = part.look.shown(
            np.moveaxis(stored, kept.index("S"), -1) if "S" in kept else stored, self._planes.nodata
        )
        channel = self._planes.channel
        of_palette = part.look.palette is not None and not set("CS") & set(self._layout.axes)
        return frame[..., channel] if of_palette and channel is not None else frame

    def _own_times(self, first: Part) -> np.ndarray | None:
        """Those of the chosen planes, if they all have one and it rises."""
        if first.times is None or len(self) < 2:
            return None
        planes = [next(self._layout.planes(place)) for place in range(len(self))]
        times = np.array([np.broadcast_to(part.times, part.shape)[index].flat[0] for part, index in planes])  # type: ignore[arg-type]
        return times - times[0] if np.isfinite(times).all() and (np.diff(times) > 0).all() else None


def open_stacks(url: str, planes: Planes) -> list[Stack]:
    """Each series that has planes in the file."""
    stacks = [Stack(url, planes, series) for series in _series_in(url, planes)]
    for place, stack in enumerate(stacks if len(stacks) > 1 else []):
        stack.name += f"_{place}"
    return stacks


def _series_in(url: str, planes: Planes) -> list[Series]:
    """In OME files, series are positions. Those of one time step give no flow, unless together they are the frames."""
    found = {".npy": npy_series, COMPANION_SUFFIX: companion_series}.get(storage.suffix(url), tiff_series)(url)
    if len(found) == 1:
        return found
    notes = [note for series in found for note in series.notes]
    largest = max(map(_area, found))
    found = [
        series for series in found if len(series.parts[0].axes.replace("S", "")) > 2 or 4 * _area(series) > largest
    ]
    timed = [series for series in found if "T" in series.parts[0].axes]
    if timed and len(timed) < len(found):
        notes.append(f"{url} holds {len(found) - len(timed)} more series of one time step, which give no flow.")
    if not timed and len(found) > 1:
        parts = [series.parts[0] for series in found]
        own = len(parts[0].axes.replace("S", ""))
        if planes.axes and len(planes.axes.replace("S", "")) == own + 1 and planes.axes[0] == "T":
            found = [replace(found[0], parts=parts, files=list({file: 0 for each in found for file in each.files}))]
        elif not planes.axes and (own == 2 or planes.channel is not None or planes.z is not None):
            raise InputError(
                f"{url} holds {len(found)} separate images of one time step each; "
                f"if they follow each other in time, add --axes T{parts[0].axes.replace('S', '')}."
            )
    first, *rest = timed or found
    return [replace(first, notes=notes), *(replace(series, notes=()) for series in rest)]


def _area(series: Series) -> int:
    part = series.parts[0]
    return prod(size for size, axis in zip(part.shape, part.axes, strict=True) if axis in "YX")
