"""TIFF stacks, through tifffile: plain ones, ImageJ's hyperstacks and OME-TIFF."""

import logging
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import cast

import numpy as np
import tifffile

from tacitflow import storage
from tacitflow.footage.clip import Clip
from tacitflow.footage.planes import Planes
from tacitflow.utils.errors import InputError

TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a damaged file gets one sentence of ours


class Stack(Clip):
    """One series of a TIFF file. A file of one time step is a stack of length 1."""

    def __init__(self, url: str, planes: Planes, series: int = 0) -> None:
        self.url, self.name, self._series = url, storage.stem(url), series
        with self._open() as tiff:
            own = tiff.series[series]
            alike = all((other.shape, other.dtype) == (own.shape, own.dtype) for other in tiff.series)
            # A writer that appends frame by frame makes each a series. In OME files, series are positions.
            self._appended = len(tiff.series) > 1 and alike and not tiff.is_ome and not set(own.axes) & set("TIQ")
            self.series_count = 1 if self._appended or not tiff.is_ome else len(tiff.series)
            axes, shape = ("T" + own.axes, (len(tiff.series), *own.shape)) if self._appended else (own.axes, own.shape)
            self._check_whole(tiff, own)
        if self.series_count > 1:
            self.name += f"_{series}"
        self._shape = tuple(shape)
        self._axes = self._name_axes(axes, planes)
        self._chosen = [self._choose(axis, size, planes) for axis, size in zip(self._axes, shape, strict=True)]

    def __len__(self) -> int:
        return self._shape[self._axes.index("T")] if "T" in self._axes else 1

    def read(self, places: Sequence[int]) -> Iterator[np.ndarray]:
        with self._open() as tiff:
            for place in places:
                wanted = [[place] if axis == "T" else each for axis, each in zip(self._axes, self._chosen, strict=True)]
                planes = (self._plane(tiff, index) for index in product(*wanted))
                frame = next(planes)
                for plane in planes:
                    frame = np.fmax(frame, plane)
                yield frame

    def _plane(self, tiff: tifffile.TiffFile, index: tuple[int | slice, ...]) -> np.ndarray:
        kept = [axis for axis, part in zip(self._axes, index, strict=True) if isinstance(part, slice)]
        series = tiff.series[cast(int, index[0]) if self._appended else self._series]
        index = index[self._appended :]
        page = series.keyframe
        outer = len(series.shape) - sum(size > 1 for size in page.shape)
        number = int(np.ravel_multi_index(index[:outer], series.shape[:outer])) if outer else 0  # type: ignore[arg-type]
        if series.dataoffset is not None:  # ImageJ lists only the first page of a file over 4 GB
            tiff.filehandle.seek(series.dataoffset + number * page.nbytes)
            pixels = tiff.filehandle.read_array(tiff.byteorder + series.dtype.char, page.size)
        elif (own := series[number]) is not None:
            pixels = own.asarray()
        else:
            raise InputError(f"{self.url} has planes in other files; save the series as one file.")
        pixels = pixels.reshape(series.shape[outer:])[index[outer:]]
        # ImageJ stores its display colours as a palette; its values are intensities all the same.
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None and not tiff.is_imagej:
            return page.colormap.T[pixels]
        return np.moveaxis(pixels, kept.index("S"), -1) if "S" in kept else pixels

    def _name_axes(self, axes: str, planes: Planes) -> str:
        described = " x ".join(map(str, self._shape))
        if planes.axes:
            named = planes.axes + ("S" if axes.endswith("S") and len(planes.axes) < len(axes) else "")
            if len(named) != len(axes) or len(set(named)) != len(named):
                raise InputError(f"--axes {planes.axes} must name each axis of {self.url} once, and it is {described}.")
            return named
        unknown = [axis for axis in axes if axis not in "TZCSYX"]
        if len(unknown) == 1 and unknown[0] in "IQ" and "T" not in axes:
            return axes.replace(unknown[0], "T")
        if unknown:
            raise InputError(
                f"{self.url} is {described} and does not say which axis is time; name them with --axes, such as TCYX."
            )
        return axes

    def _choose(self, axis: str, size: int, planes: Planes) -> Sequence[int | slice]:
        """The indices to read along an axis. Of several, the brightest counts."""
        is_colour = axis == "S" and ("C" in self._axes or (planes.channel is None and size <= 4))
        if axis in "TYX" or is_colour:
            return [slice(None)]
        flag, things, choice = (
            ("--z", "z-slices", planes.z) if axis == "Z" else ("--channel", "channels", planes.channel)
        )
        if choice == "max":
            return range(size)
        if isinstance(choice, int) and choice < size:
            return [choice]
        advice = f"pick one with {flag}, from 0 to {size - 1}" + (", or project them with --z max" * (axis == "Z"))
        if "T" not in self._axes and axis != "S":
            advice += f"; if they are time steps, add --axes {self._axes.replace(axis, 'T').removesuffix('S')}"
        raise InputError(f"{self.url} has {size} {things}: {advice}.")

    def _check_whole(self, tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> None:
        promised = (tiff.imagej_metadata or {}).get("images", 0) * series.keyframe.size
        end = 0 if series.dataoffset is None else series.dataoffset + series.nbytes
        # tifffile stops quietly at a link to a page that lies past the end of the file.
        file = tiff.filehandle
        file.seek(tiff.pages.next_page_offset or 0)
        (link,) = struct.unpack(tiff.tiff.offsetformat, file.read(tiff.tiff.offsetsize))
        if promised > series.size or end > file.size or link >= file.size:
            raise InputError(f"{self.url} is cut off.")

    @contextmanager
    def _open(self) -> Iterator[tifffile.TiffFile]:
        try:
            with storage.reading(self.url) as file, tifffile.TiffFile(file, name=storage.name(self.url)) as tiff:
                yield tiff
        except InputError:
            raise
        except Exception as error:  # each codec has exceptions of its own
            raise InputError(f"{self.url} is cut off or is not a TIFF file.") from error


def open_stacks(url: str, planes: Planes) -> list[Stack]:
    """Each series of the file."""
    first = Stack(url, planes)
    return [first, *(Stack(url, planes, series) for series in range(1, first.series_count))]
