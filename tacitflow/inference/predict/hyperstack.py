"""The velocity as an ImageJ hyperstack: a header, all the planes end to end, and the list of the other pages."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from tacitflow import storage
from tacitflow.footage.continuity import Kind
from tacitflow.inference.predict.outputs import WAYS, Output, Result, Target
from tacitflow.inference.predict.records import Records


class Hyperstack(Output):
    suffixes, name, measured = (".tif", ".tiff"), "flow", True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        assert target.units
        self.units, options, speed = target.units, target.options, target.units.speed
        self.channels = [f"{axis}{way} ({speed})" for way in WAYS[: 1 + options.backward] for axis in "uv"]
        self.channels += ["occluded"] * options.occlusion + [f"uncertainty ({speed})"] * options.uncertainty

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
        factors = self.units.to_speed(result.start).astype(np.float32)
        planes = [plane for flow in result.flows for plane in (flow * factors).transpose(2, 0, 1)]
        planes += [] if result.occluded is None else [result.occluded]
        planes += [] if result.uncertainty is None else [result.uncertainty * factors.mean()]
        self.planes.write(result.index, np.stack(planes))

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
        units, shape = self.units, (count, len(self.channels), *self.target.size)
        metadata: dict[str, Any] = {"axes": "TCYX", "mode": "grayscale", "Labels": self.channels * count}
        metadata |= {"unit": "pixel" if units.length == "px" else units.length}
        metadata |= {"finterval": units.interval} if units.timed and units.steady else {}
        with tifffile.TiffWriter(path, imagej=True, byteorder="<") as writer:
            place = writer.write(
                shape=shape,
                dtype="<f4",
                resolution=(1 / units.pixel_size[0], 1 / units.pixel_size[1]),
                metadata=metadata,
                truncate=4 * int(np.prod(shape)) > 2**32 - 2**25,  # as ImageJ does past 4 GB: list only the first page
                returnoffset=True,
            )
        assert place
        return self._records(path, place[0])

    def _records(self, path: Path, offset: int) -> Records:
        return Records(path, (len(self.channels), *self.target.size), "<f4", offset)
