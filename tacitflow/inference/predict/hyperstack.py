"""The velocity as an ImageJ hyperstack: a header, all the planes end to end, and the list of the other pages."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tifffile

from tacitflow import storage
from tacitflow.inference.predict.field_files import MeanStack, stack_description, with_mean
from tacitflow.inference.predict.options import Options
from tacitflow.inference.predict.outputs import OF_FIELDS, Note, Output, Result, Target
from tacitflow.inference.predict.quantities import Quantities
from tacitflow.inference.predict.records import Records

LARGEST_CLASSIC = 2**32 - 2**25  # bytes of pixels in a TIFF file that is no BigTIFF


class Hyperstack(Output):
    suffixes, name, heeds = (".tif", ".tiff"), "flow", OF_FIELDS
    measured = holds_fields = needs_valid = True

    @classmethod
    def writers(cls, options: Options, suffix: str | None) -> list[type[Output]]:
        return with_mean(cls, MeanStack, options, suffix)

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

    def publish(self, notes: Sequence[Note]) -> None:
        if len(notes) < len(self.target.starts):
            shorter = self._empty_stack(self.draft.with_name("shorter_stack"), len(notes))
            for index, planes in enumerate(self.planes.read(len(notes))):
                shorter.write(index, planes)
            storage.move_in(shorter.path, self.url)
        elif self.draft.exists():
            with self.draft.open("r+b") as file:
                file.seek(self.planes.offset + len(notes) * self.planes.length)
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
