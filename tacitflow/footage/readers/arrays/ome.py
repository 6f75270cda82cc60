"""OME-TIFF, in one file or many. tifffile follows the names in the XML only on a local disk, and to any folder."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from tacitflow import storage
from tacitflow.footage.clip import Calibration
from tacitflow.footage.readers.arrays import units
from tacitflow.footage.readers.arrays.pages import Page, Pages, decoding, list_pages
from tacitflow.footage.readers.arrays.parts import Handles, Part, Series, Shape, place_of, show_shape
from tacitflow.storage.ranges import RangedFile
from tacitflow.utils.errors import InputError

COMPANION_SUFFIX = ".ome"  # of a file that holds only the XML


def companion_series(url: str) -> list[Series]:
    with decoding(url):
        if found := _Set(url, []).series(_parse(storage.read(url))):
            return found
    raise InputError(f"{url} describes no OME-TIFF images.")


def ome_series(xml: str, url: str, pages: Sequence[Page]) -> list[Series]:
    """Each image that has planes in this file, or shares a file with one. There are none if the XML is broken."""
    own, root = _Set(url, pages), _parse(xml)
    if (pointer := root.find("{*}BinaryOnly")) is not None:
        return own.series(own.follow(pointer.get("MetadataFile", "")))
    return own.series(root)


def _parse(xml: str | bytes) -> Element:
    try:
        return ElementTree.fromstring(xml)
    except ElementTree.ParseError:
        return Element("OME")


class _Set:
    """The files that one XML names, as seen from the one that was opened."""

    def __init__(self, url: str, pages: Sequence[Page]) -> None:
        self.url, self._pages = url, {url: pages} if pages else {}
        self._described_in: list[str] = [] if pages else [url]
        self._own_name = storage.name(url)

    def follow(self, name: str) -> Element:
        self._described_in = [url := self._sibling(name)]
        if storage.suffix(url) == COMPANION_SUFFIX:
            root = _parse(storage.read(url))
        else:
            with decoding(url), Handles() as handles:
                root = _parse(handles.of(RangedFile(url)).tiff.pages.first.description)
        if root.find("{*}Image") is None:
            raise InputError(f"{url} should describe the planes of {self.url}, but it is cut off or damaged.")
        return root

    def series(self, root: Element) -> list[Series]:
        names = {_file_name(data): data.findtext("{*}UUID") for data in root.iterfind(".//{*}TiffData")}
        is_member = self.url in self._pages
        if is_member and self._own_name not in names:  # it was renamed
            alone = len(names) == 1 and not self._described_in
            same = (name for name, uuid in names.items() if alone or (uuid and uuid == root.get("UUID")))
            self._own_name = next(same, self._own_name)
        images = _sharing_files(root, {"", self._own_name} if is_member else set(names))
        if names and not images:
            raise InputError(f"{self.url} is not among the files that its OME metadata lists; restore its name.")
        found = [self._image(image, root) for image in images]
        used = {(page.source.url, page.number) for _, pages in found for page in pages}
        notes = [
            f"{url} has {count} page{'s' * (count > 1)} that its OME metadata does not list, and that are left out."
            for url, pages in self._pages.items()
            if (count := sum(not page.is_extra and (url, page.number) not in used for page in pages))
        ]
        return [replace(own, notes=[*own.notes, *notes * (place == 0)]) for place, (own, _) in enumerate(found)]

    def _image(self, image: Element, root: Element) -> tuple[Series, list[Page]]:
        (pixels,) = image.findall("{*}Pixels")
        order = pixels.attrib["DimensionOrder"][:1:-1]
        samples = max((int(each.get("SamplesPerPixel", 1)) for each in pixels.iterfind("{*}Channel")), default=1)
        sizes = tuple(max(int(pixels.attrib[f"Size{axis}"]) // (samples if axis == "C" else 1), 1) for axis in order)
        planes = dict(self._planes(pixels, order, sizes))
        steps, notes = _steps_held(planes, order, sizes), []
        if steps < (stated := sizes[order.index("T")]):
            if steps < 2:
                raise InputError(f"{self.url} is cut off: it has {len(planes)} of the {prod(sizes)} planes it lists.")
            notes.append(f"{self.url} has only the first {steps} of the {stated} time steps that it lists.")
        kept = tuple(steps if axis == "T" else size for axis, size in zip(order, sizes, strict=True))
        pages = [planes[place_of(index, sizes)] for index in np.ndindex(kept)]
        first = pages[0]
        if other := next((page for page in pages if (page.shape, page.dtype) != (first.shape, first.dtype)), None):
            raise InputError(
                f"The planes of a recording must be alike, but {first.source.url} has {show_shape(first.shape)} "
                f"{first.dtype.name} and {other.source.url} has {show_shape(other.shape)} {other.dtype.name}."
            )
        shape, axes = _unfolded(kept, order, image, root)
        times = _times(pixels, order, kept).reshape([size for size in shape if size != 1] + [1] * len(first.shape))
        part = Part((*shape, *first.shape), axes + first.axes, first.dtype, Pages(pages), first.look, times=times)
        files = list(dict.fromkeys(page.source.url for page in pages))
        return Series(storage.stem(files[0]), [part], files, _calibration(pixels), notes, self._described_in), pages

    def _planes(self, pixels: Element, order: str, sizes: Shape) -> Iterator[tuple[int, Page]]:
        for data in pixels.iterfind("{*}TiffData"):
            start = tuple(int(data.get(f"First{axis}", 0)) for axis in order)
            if any(at >= size for at, size in zip(start, sizes, strict=True)):  # left behind by a crop
                continue
            pages, first = self._pages_of(_file_name(data)), int(data.get("IFD", 0))
            count = int(data.get("PlaneCount", data.get("NumPlanes", 1 if "IFD" in data.attrib else 0))) or len(pages)
            yield from zip(range(place_of(start, sizes), prod(sizes)), pages[first : first + count], strict=False)

    def _pages_of(self, name: str) -> Sequence[Page]:
        url = self.url if name in ("", self._own_name) else storage.join(storage.parent(self.url), name)
        if url not in self._pages:
            with decoding(url), Handles() as handles:
                self._pages[url] = list_pages(handles.of(RangedFile(self._sibling(name))))
        return self._pages[url]

    def _sibling(self, name: str) -> str:
        if name in ("", ".", "..") or "/" in name or "\\" in name or ("::" in name and not storage.is_local(self.url)):
            raise InputError(f"{self.url} refers to {name!r}; the files of an OME set must lie in one folder.")
        if not storage.is_file(url := storage.join(storage.parent(self.url), name)):
            raise InputError(f"{self.url} is part of an OME set, whose file {name} is missing from that folder.")
        return url


def _file_name(data: Element) -> str:
    uuid = data.find("{*}UUID")
    return "" if uuid is None else uuid.get("FileName", "").removeprefix("./")


def _sharing_files(root: Element, names: set[str]) -> list[Element]:
    """Other positions of an acquisition may be absent, or not be wanted."""
    files = {
        image: set(map(_file_name, image.iterfind("{*}Pixels/{*}TiffData"))) for image in root.iterfind("{*}Image")
    }
    while (more := names.union(*(own for own in files.values() if own & names))) != names:
        names = more
    return [image for image, own in files.items() if own & names]


def _steps_held(planes: dict[int, Page], order: str, sizes: Shape) -> int:
    """How many time steps are whole, if the recording was only stopped early; none if it has holes."""
    axis = order.index("T")
    held = np.bincount([place // prod(sizes[axis + 1 :]) % sizes[axis] for place in planes], minlength=1)
    whole = held == prod(sizes) // sizes[axis]
    return int(whole.sum()) if whole[:-1].all() else 0


def _unfolded(sizes: Shape, order: str, image: Element, root: Element) -> tuple[Shape, str]:
    """A Modulo annotation folds a further axis, such as angle or lifetime, into Z, C or T."""
    own = {reference.get("ID") for reference in image.iterfind(".//{*}AnnotationRef")}
    annotations = [each for each in root.iterfind("{*}StructuredAnnotations/*") if each.get("ID") in own]
    shape: list[int] = []
    axes = ""
    for axis, size in zip(order, sizes, strict=True):
        inner = 1
        for along in (found for each in annotations for found in each.iterfind(f".//{{*}}ModuloAlong{axis}")):
            span = float(along.get("End", 0)) - float(along.get("Start", 0))
            inner = len(along.findall("{*}Label")) or round(span / float(along.get("Step", 1))) + 1
        folded = inner > 1 and size % inner == 0
        shape, axes = [*shape, *((size // inner, inner) if folded else (size,))], axes + axis + "Q" * folded
    return tuple(shape), axes


def _times(pixels: Element, order: str, sizes: Shape) -> np.ndarray:
    times = np.full(sizes, np.nan)
    for plane in pixels.iterfind("{*}Plane"):
        index = tuple(int(plane.get(f"The{axis}", 0)) for axis in order)
        if all(at < size for at, size in zip(index, sizes, strict=True)):
            times[index] = units.seconds(plane.get("DeltaT"), plane.get("DeltaTUnit", "s"))
    return times


def _calibration(pixels: Element) -> Calibration:
    sizes = pixels.get("PhysicalSizeX"), pixels.get("PhysicalSizeY")
    size, unit = units.pixel_size(sizes, (pixels.get("PhysicalSizeXUnit", "um"), pixels.get("PhysicalSizeYUnit", "um")))
    depths = units.pixel_size(
        (sizes[0], pixels.get("PhysicalSizeZ")),
        (pixels.get("PhysicalSizeXUnit", "um"), pixels.get("PhysicalSizeZUnit", "um")),
    )[0]
    interval = units.interval(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    return Calibration(size, unit, interval, depths[1] if size and depths else None)
