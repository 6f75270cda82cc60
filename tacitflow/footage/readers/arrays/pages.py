"""The pages of a TIFF file, through tifffile. They are listed once, and each is then read without the others."""

import logging
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count, product
from math import prod
from typing import NamedTuple

import numpy as np
import tifffile

from tacitflow.footage.readers.arrays.look import Look, can_hold
from tacitflow.footage.readers.arrays.parts import Handle, Handles, Index, Shape, place_of
from tacitflow.formats.frames import check_frame_size
from tacitflow.storage.ranges import RangedFile
from tacitflow.utils.errors import CommandError, InputError

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a damaged file gets one sentence of ours


class Page(NamedTuple):
    source: RangedFile
    number: int
    header: int  # its place in the file
    raw: int | None  # the place of its pixels, if they need no decoding
    shape: Shape
    axes: str
    dtype: np.dtype  # in the file's byte order
    look: Look
    is_extra: bool  # marked as a reduced copy or a transparency mask
    layout: str | None  # tifffile's note on the array that starts here
    by_tifffile: bool

    @property
    def size(self) -> tuple[int, int]:
        return self.shape[self.axes.index("Y")], self.shape[self.axes.index("X")]

    def take(self, handles: Handles, shape: Shape, index: Index) -> np.ndarray:
        handle = handles.of(self.source)
        if self.raw is not None:
            return handle.take(self.raw, shape, self.dtype, index)
        with decoding(self.source.url):
            if handle.tiff.is_lsm:  # tifffile repairs these pages as it opens the file
                return handle.tiff.pages[self.number].asarray().reshape(shape)[index]
            handle.tiff.filehandle.seek(self.header)
            return tifffile.TiffPage(handle.tiff, self.number).asarray().reshape(shape)[index]


class Pages(NamedTuple):
    """An array whose last axes lie within the pages."""

    pages: Sequence[Page]

    def take(self, handles: Handles, shape: Shape, index: Index) -> np.ndarray:
        outer = len(shape) - sum(size != 1 for size in self.pages[0].shape)
        spans = [range(size)[each] for size, each in zip(shape[:outer], index, strict=False)]
        places = product(*(span if isinstance(span, range) else [span] for span in spans))
        taken = [self.pages[place_of(at, shape[:outer])].take(handles, shape[outer:], index[outer:]) for at in places]
        return np.reshape(taken, (*(len(span) for span in spans if isinstance(span, range)), *taken[0].shape))


@contextmanager
def decoding(url: str) -> Iterator[None]:
    try:
        yield
    except CommandError:
        raise
    except Exception as error:  # each codec has exceptions of its own
        raise InputError(f"{url} is cut off or is not a TIFF file.") from error


def list_pages(handle: Handle) -> list[Page]:
    tiff, url = handle.tiff, handle.source.url
    pages: dict[int, Page] = {}
    look = Look()
    for number in count():
        try:
            listed = tiff.pages[number]
        except IndexError:
            break
        page = listed if isinstance(listed, tifffile.TiffPage) else listed.keyframe
        assert page is not None
        ends = map(sum, zip(listed.dataoffsets, listed.databytecounts, strict=False))
        # Some writers overstate the byte count of uncompressed pixels.
        end = listed.dataoffsets[0] + page.nbytes if page.is_final else max(ends, default=0)
        place = listed.offset or listed.dataoffsets[0]
        if place in pages or end > handle.source.size:
            raise InputError(f"{url} is cut off or damaged.")
        check_frame_size((page.imagelength, page.imagewidth), url)
        if page.dtype is None or page.dtype.kind == "c":
            raise InputError(f"{url} has pixels that are neither whole nor real numbers.")
        if not pages or page.shape != pages[next(reversed(pages))].shape:
            look = Look()
        look = _look(page, look, url)
        raw = listed.dataoffsets[0] if page.is_final else None
        dtype, is_extra = page.dtype.newbyteorder(tiff.byteorder), page.is_reduced or page.is_mask
        writer = page.shaped_description, page.is_shaped or page.software.startswith("tifffile")
        pages[place] = Page(
            handle.source, number, listed.offset, raw, page.shape, page.axes, dtype, look, is_extra, *writer
        )
    # tifffile stops quietly at a link to a page that it cannot read. Old ScanImage files have no last link.
    if not (tiff.is_scanimage and not tiff.is_bigtiff):
        handle.file.seek(tiff.pages.next_page_offset or 0)
        if struct.unpack(tiff.tiff.offsetformat, handle.file.read(tiff.tiff.offsetsize)) != (0,):
            raise InputError(f"{url} is cut off.")
    return list(pages.values())


def end_to_end(first: Page, shape: Shape) -> Page:
    """A page that stands for a whole array. ImageJ lists only the first page of a file over 4 GB."""
    if first.raw is None or first.raw + prod(shape) * first.dtype.itemsize > first.source.size:
        raise InputError(f"{first.source.url} is cut off.")
    return first


def _look(page: tifffile.TiffPage, before: Look, url: str) -> Look:
    """Some writers tag only the first page of a stack."""
    assert page.dtype is not None
    orientation = page.tags.valueof("Orientation", before.orientation)
    look = Look(int(orientation) if orientation in range(1, 9) else 1, nodata=before.nodata)
    if text := str(page.tags.valueof("GDAL_NODATA", "")).strip():
        try:
            value = float(np.nan_to_num(float(text.replace(",", ".")), nan=np.nan))  # the largest is rounded to inf
        except ValueError:
            raise InputError(f"The no-data tag of {url} is {text!r}, which is not a number.") from None
        look = look._replace(nodata=value if can_hold(page.dtype, value) else None)
    # ImageJ stores its display colours in these tags; its values are intensities all the same.
    if page.parent.is_imagej or "PhotometricInterpretation" not in page.tags:
        return look
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
        same = before.palette is not None and np.array_equal(before.palette, page.colormap.T)
        return look._replace(palette=before.palette if same else page.colormap.T)
    # tifffile marks a boolean array so by default, although its author means True to be bright.
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and not (page.dtype == bool and page.parent.is_shaped):
        return look._replace(black={"f": 1, "i": -1}.get(page.dtype.kind, 2**page.bitspersample - 1))
    return look
