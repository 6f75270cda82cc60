"""The arrays in a TIFF file. Whatever is left out is a thumbnail, or gets a warning."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
import tifffile

from tacitflow import storage
from tacitflow.footage.clip import Calibration, MapGrid
from tacitflow.footage.readers.arrays import units
from tacitflow.footage.readers.arrays.ome import ome_series
from tacitflow.footage.readers.arrays.pages import Page, Pages, decoding, end_to_end, list_pages
from tacitflow.footage.readers.arrays.parts import Handles, Part, Series, Shape, show_shape
from tacitflow.storage.ranges import RangedFile
from tacitflow.utils.errors import InputError

PRINT_RESOLUTIONS = (
    1,
    72,
    96,
    100,
    120,
    144,
    150,
    180,
    200,
    240,
    300,
    350,
    600,
)  # dots an inch; they say nothing of the scene
RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}


def tiff_series(url: str) -> list[Series]:
    with decoding(url), Handles() as handles:
        handle = handles.of(RangedFile(url))
        tiff, pages = handle.tiff, list_pages(handle)
        first = tiff.pages.first
        if first.is_ome and (found := ome_series(first.description, url, pages)):
            return found
        pages, notes = _frames_among(pages, url)
        if first.subifds and any(inner.size >= first.size for inner in first.pages or ()):
            notes.append(f"{url} has further images within its pages (SubIFDs), which are left out.")
        parts = []
        # For plain pages, tifffile's series would change their order wherever their encoding differs.
        if not first.is_shaped and _names_its_axes(tiff):
            part, used = _labelled(tiff.series[0], pages)
            promised = (tiff.imagej_metadata or {}).get("images", 0) * prod(pages[0].shape)
            if promised > prod(part.shape):
                raise InputError(f"{url} is cut off.")
            parts, pages = [part], pages[used:]
        parts += _written(pages)
        return [Series(storage.stem(url), parts, [url], _calibration(tiff), notes, map_grid=_map_grid(first))]


def _frames_among(pages: Sequence[Page], url: str) -> tuple[list[Page], list[str]]:
    """The pages of the commonest size, and warnings of the others."""
    pages = [page for page in pages if not page.is_extra] or pages
    counts = Counter(page.size for page in pages)
    size = max(counts, key=lambda size: (counts[size], prod(size)))
    frames = [page for page in pages if page.size == size]
    small = {other for other in counts if 2 * max(other) <= max(size)}
    for page in pages:
        if page.size != size and page.size not in small and frames[0].number < page.number < frames[-1].number:
            raise InputError(
                f"The frames of a stack must have one size, but {url} has a page of {show_shape(page.size)} "
                f"among those of {show_shape(size)}."
            )
    return frames, [
        f"{url} has {count} page{'s' * (count > 1)} of {show_shape(other)} beside its frames of {show_shape(size)}; "
        "only those frames are read."
        for other, count in counts.items()
        if other != size and (count > 1 or other not in small)
    ]


def _names_its_axes(tiff: tifffile.TiffFile) -> bool:
    kinds = ("imagej", "lsm", "stk", "fluoview", "sis", "scanimage", "mmstack")
    return any(getattr(tiff, f"is_{kind}") for kind in kinds)


def _labelled(series: tifffile.TiffPageSeries, pages: Sequence[Page]) -> tuple[Part, int]:
    """The array of ImageJ or of a microscope's own format, and how many pages it takes."""
    first, count = pages[0], series.size // prod(pages[0].shape)
    absent = "".join(axis for axis in "ZC" if axis not in series.axes)  # such formats have them, with length 1
    shape, axes = (1,) * len(absent) + tuple(series.shape), absent + series.axes
    if series.dataoffset is not None:
        return Part(shape, axes, first.dtype, end_to_end(first, shape), first.look), count
    numbered = {page.number: page for page in pages}
    own = [numbered.get(page.index) if page is not None else None for page in series]
    if len(whole := [page for page in own if page]) < count:
        raise InputError(f"{first.source.url} is cut off, or has planes in other files.")
    return Part(shape, axes, first.dtype, Pages(whole), first.look), count


def _written(pages: Sequence[Page]) -> Iterator[Part]:
    """Each array that tifffile wrote, and each other page."""
    at = 0
    while at < len(pages):
        first, layout = pages[at], _layout(pages[at])
        shape, axes = _dimensions(first, layout)
        count = prod(shape) // prod(first.shape)
        own = pages[at : at + (1 if layout.get("truncated") else count)]
        if len(own) < count and len(own) > 1:
            raise InputError(f"{first.source.url} is cut off.")
        pixels = Pages(own) if len(own) == count else end_to_end(first, shape)
        # Given 3 or 4 grey frames and no more, tifffile saves them as the planes of one colour image.
        doubtful = first.by_tifffile and first.axes == "SYX" and count == 1 and "axes" not in layout
        yield Part(shape, axes, first.dtype, pixels, first.look, doubtful)
        at += len(own)


def _layout(page: Page) -> dict[str, Any]:
    text = page.layout or "{}"
    return {"shape": list(map(int, re.findall(r"\d+", text)))} if text.startswith("shape=") else json.loads(text)


def _dimensions(page: Page, layout: dict[str, Any]) -> tuple[Shape, str]:
    """A note that does not fit the page was copied from another file."""
    shape = tuple(map(int, layout.get("shape", page.shape)))
    long, within = ([size for size in each if size != 1] for each in (shape, page.shape))
    if (shape == page.shape and "axes" not in layout) or long[len(long) - len(within) :] != within or 0 in shape:
        return page.shape, page.axes
    if len(axes := str(layout.get("axes", "")).upper()) == len(shape):
        return shape, axes
    letters = [axis for axis, size in zip(page.axes, page.shape, strict=True) if size != 1]
    names = iter(["Q"] * (len(long) - len(within)) + letters)
    return shape, "".join("Q" if size == 1 else next(names) for size in shape)


def _calibration(tiff: tifffile.TiffFile) -> Calibration:
    """`fps` is only the rate that ImageJ plays the stack at."""
    said, tags = tiff.imagej_metadata or {}, tiff.pages.first.tags
    x = tags.valueof("XResolution", (0, 1))
    across, down = (length / pixels if pixels else 0 for pixels, length in (x, tags.valueof("YResolution", x)))
    named = said.get("unit", RESOLUTION_UNITS.get(tags.valueof("ResolutionUnit")))
    size, unit = units.pixel_size((across, down), (named, said.get("yunit", named)))
    is_for_print = unit == "inch" or (unit == "cm" and "unit" not in said)
    if is_for_print and (
        x[0] == x[1] or round(units.METRES["inch"] / (across * units.METRES[unit]), 1) in PRINT_RESOLUTIONS
    ):
        size, unit = None, "px"
    depths = units.pixel_size((across, said.get("spacing")), (said.get("unit"), said.get("zunit", said.get("unit"))))[0]
    interval = units.interval(said.get("finterval"), said.get("tunit", "s"))
    return Calibration(size, unit, interval, depths[1] if size and depths else None)


def _map_grid(page: tifffile.TiffPage) -> MapGrid | None:
    """GeoTIFF gives either a matrix, or a pixel size and the place of one pixel."""
    matrix, point, scale = (
        page.tags.valueof(f"Model{name}Tag", ()) for name in ("Transformation", "Tiepoint", "PixelScale")
    )
    if np.size(matrix) == 16:
        (xx, xy, _, x), (yx, yy, _, y) = np.reshape(matrix, (4, 4))[:2].tolist()
        return MapGrid((x, y), (xx, yx, xy, yy))
    if np.size(point) < 6 or np.size(scale) < 2:
        return None
    column, row, _, x, y = np.ravel(point)[:5].tolist()
    return MapGrid((x - column * scale[0], y + row * scale[1]), (scale[0], 0, 0, -scale[1]))
