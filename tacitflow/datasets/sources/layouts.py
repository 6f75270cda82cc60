"""Finding the public data sets under a folder, by the layout that their archives unpack to."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

from tacitflow import storage
from tacitflow.segments.files import FOLDERS as SEGMENT_FOLDERS

Layout = Literal["kitti_raw", "kitti2015", "kitti2012", "sintel", "sintel_raw", "middlebury", "chairs"]

SEARCH_DEPTH = 2
SPLITS = ("training", "testing", "test")
KITTI_DATE = re.compile(r"\d{4}_\d\d_\d\d")
CHAIRS_FRAME = re.compile(r"(\d+)_img1\.ppm")


def is_placeholder(root: str | None) -> bool:
    return root is None or root.startswith("YOUR_DIR")


class Finder:
    """The sets under one folder, which is searched once."""

    def __init__(self, root: str) -> None:
        self.root = storage.absolute(root)

    def roots(self, layout: Layout, given: str | None = None) -> list[str]:
        """The root that the config gives or, for a placeholder, all that match the layout."""
        if given is not None and not is_placeholder(given):
            return [storage.absolute(given)]
        return [root for found, root in self._found if found == layout]

    @cached_property
    def _found(self) -> list[tuple[Layout, str]]:
        return list(_search(self.root, SEARCH_DEPTH))


def split_folder(root: str, split: str) -> str:
    """`training`, `testing` or `test` of a set, whose root may be the folder above them or one of them."""
    if storage.name(root) in SPLITS:
        return storage.join(storage.parent(root), split)
    folder = storage.join(root, split)
    return folder if split != "training" or storage.exists(folder) else root


def _search(folder: str, depth: int) -> Iterator[tuple[Layout, str]]:
    listing = storage.listing(folder)
    layouts = list(_layouts(folder, listing))
    yield from ((layout, folder) for layout in layouts)
    if depth and "sintel_raw" not in layouts:
        for child in listing.folders:
            # Segment files mirror the layout of the frames.
            if not (child in (*SPLITS, *SEGMENT_FOLDERS) or KITTI_DATE.fullmatch(child)):
                yield from _search(storage.join(folder, child), depth - 1)


def _layouts(folder: str, listing: storage.Listing) -> Iterator[Layout]:
    splits = [storage.listing(storage.join(folder, split)) for split in SPLITS if split in listing.folders]
    inner = {name for split in splits or [listing] for name in split.folders}
    label = storage.name(storage.parent(folder) if storage.name(folder) in SPLITS else folder).lower()
    if inner & {"colored_0", "image_0"}:
        yield "kitti2012"
    elif "image_2" in inner:  # the multiview archives of the two years look alike
        yield "kitti2012" if "2012" in label or "stereo_flow" in label else "kitti2015"
    if inner & {"clean", "final"}:
        yield "sintel"
    elif "sintel" in label and "raw" in label:  # a folder of shots has no layout to know it by
        yield "sintel_raw"
    if any(map(KITTI_DATE.fullmatch, listing.folders)):
        yield "kitti_raw"
    if "other-data" in listing.folders:
        yield "middlebury"
    if any(map(CHAIRS_FRAME.fullmatch, listing.files)):
        yield "chairs"
