"""The velocity as an ImageJ hyperstack: a header, all the planes end to end, and the list of the other pages."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from tacitflow import storage
from tacitflow.footage.continuity import Kind
from tacitflow.inference.predict.outputs import Output, Result, Target
from tacitflow.inference.predict.quantities import Quantities
from tacitflow.inference.predict.records import Records
from tacitflow.inference.provenance import as_lines

LARGEST_CLASSIC = 2**32 - 2**25  # bytes of pixels in a TIFF file that is no BigTIFF


def stack_description(own: Quantities, channels: Mapping[str, str], count: int) -> dict[str, Any]:
    """The keywords of tifffile for `count` time steps of those channels, which are given with their units."""
    units, labels = own.target.units, [name + f" ({unit})" * (unit != "1") for name, unit in channels.items()]
    assert units
    metadata: dict[str, Any] = {"axes": "TCYX", "mode": "grayscale", "Labels": labels * count}
    metadata |= {
        "unit": "pixel" if units.length == "px" else units.length,
        "Info": as_lines(own.target.options.provenance),
    }
    step = units.stride if units.from_reference else 1
    metadata |= {"finterval": units.interval * step} if units.interval and units.timed and units.steady else {}
    return {"resolution": tuple(1 / (side * own.spacing) for side in units.pixel_size), "metadata": metadata}


class Hyperstack(Output):
    suffixes, name, measured, holds_fields = (".tif", ".tiff"), "flow", True, True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.quantities = Quantities(target)

    def open(self, drafts: Path, finished: int) -> int:
        """The draft ends with its last finished pair. What belongs after all the planes waits in another file."""
        self.draft, self.ending, total = drafts / "stack", drafts / "stack_ending", len(self.target.starts)
        if finished == total and self.ending.exists() and not self.draft.exists() and storage.is_file(self.url):
            return finished  # the draft has taken its place
        if not (finished and self.ending.exists() and self.draft.exists()):
            self.ending.unlink(missing_ok=True)
            planes = self._empty_stack(self.draft, total)
            with self.draft.open("r+b") as file:
                file.seek(planes.offset + total * planes.length)
                ending = file.read()
                file.truncate(planes.offset)
                os.fsync(file.fileno())
            storage.write(self.ending.as_posix(), planes.offset.to_bytes(8) + ending)
        self.planes = self._records(self.draft, int.from_bytes(storage.read(self.ending.as_posix(), 0, 8)))
        return min(self.planes.count(), finished)

    def write(self, result: Result) -> None:
        self.planes.write(result.index, self.quantities.planes(result))

    def publish(self, kinds: Sequence[Kind]) -> None:
        if len(kinds) < len(self.target.starts):
            shorter = self._empty_stack(self.draft.with_name("shorter_stack"), len(kinds))
            for index, planes in enumerate(self.planes.read(len(kinds))):
                shorter.write(index, planes)
            storage.move_in(shorter.path, self.url)
        elif self.draft.exists():
            with self.draft.open("r+b") as file:
                file.seek(self.planes.offset + len(kinds) * self.planes.length)
                file.write(self.ending.read_bytes()[8:])
            storage.move_in(self.draft, self.url)

    def _empty_stack(self, path: Path, count: int) -> Records:
        shape = (count, *self.quantities.shape)
        with tifffile.TiffWriter(path, imagej=True, byteorder="<") as writer:
            place = writer.write(
                shape=shape,
                dtype="<f4",
                **stack_description(self.quantities, self.quantities.units, count),
                truncate=4 * int(np.prod(shape)) > LARGEST_CLASSIC,  # as ImageJ does: list only the first page
                returnoffset=True,
            )
        assert place
        return self._records(path, place[0])

    def _records(self, path: Path, offset: int) -> Records:
        return Records(path, self.quantities.shape, "<f4", offset)
