"""A video of each frame beside its flow.

An encoder's state cannot be saved. So the video is encoded in parts of a fixed length, which are joined at the end, and
the pictures of the unfinished part wait on the disk. A resumed run then gives the frames of an unbroken one.
"""

import io
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from tacitflow import storage
from tacitflow.formats.video_writer import VideoWriter, join_videos
from tacitflow.inference.drawing import legend_height, with_legend
from tacitflow.inference.pictures import to_bytes
from tacitflow.inference.predict.outputs import Note, Output, Result
from tacitflow.inference.predict.panels import arrow_picture, colour_pictures, derived_pictures
from tacitflow.inference.predict.quantities import derived_units
from tacitflow.inference.predict.records import Records
from tacitflow.inference.provenance import as_lines

USUAL_RATE = 25.0  # frames a second, for a video of footage that names none
WHITEST_UNCERTAINTY = 2.0  # px
PART_BYTES = 2**29  # of waiting pictures
PART_FRAMES = (10, 250)  # the fewest and the most; x264 sets a key frame every 250 in any case


class SideBySide(Output):
    suffixes, name, coloured = (".mp4", ".mov", ".mkv"), "flow", True
    heeds = frozenset({"--pixel-size", "--derive"})

    def panel_count(self) -> int:
        return 2 + sum(self.target.options.asked) + len(derived_units(self.target))

    def panels(self, result: Result) -> list[np.ndarray]:
        greys = {} if result.occluded is None else {"occluded": result.occluded}
        if result.uncertainty is not None:
            greys[f"uncertainty, up to {WHITEST_UNCERTAINTY:g} px"] = result.uncertainty / WHITEST_UNCERTAINTY
        greys |= {"valid": result.valid[0].astype(np.float32)} if self.target.options.valid else {}
        return [
            with_legend(to_bytes(result.frame), None),
            *colour_pictures(self.target, result),
            *(with_legend(to_bytes(plane[..., None]), None, name) for name, plane in greys.items()),
            *derived_pictures(self.target, result),
        ]

    def open(self, drafts: Path, finished: int) -> int:
        height, width = self.target.size
        self.drafts = drafts
        self.shape = (height + legend_height(self.target.size), width * self.panel_count(), 3)
        self.length = int(np.clip(PART_BYTES // np.prod(self.shape), *PART_FRAMES))
        whole = 0
        while self._part(whole).exists():
            whole += 1
        return min(whole * self.length + min(self._waiting(whole).count(), self.length - 1), finished)

    def write(self, result: Result) -> None:
        part, place = divmod(result.index, self.length)
        if self._part(part).exists():
            return
        self._waiting(part).write(place, np.hstack(self.panels(result)))
        if place + 1 == self.length:
            self._encode(part, self.length, self._part(part))
            self._waiting(part).path.unlink()

    def publish(self, notes: Sequence[Note]) -> None:
        whole, rest = divmod(len(notes), self.length)
        parts, draft = [self._part(part) for part in range(whole)], self.drafts / "video"
        if rest:
            parts.append(self.drafts / "video_end.mp4")
            self._encode(whole, rest, parts[-1])
        join_videos(parts, draft, storage.suffix(self.url), as_lines(self.target.options.provenance))
        storage.move_in(draft, self.url)

    def _encode(self, part: int, count: int, path: Path) -> None:
        content = io.BytesIO()
        with closing(VideoWriter(content, ".mp4", self.target.clip.rate or USUAL_RATE)) as writer:
            for picture in self._waiting(part).read(count):
                writer.write(picture)
        storage.write(path.as_posix(), content.getvalue())

    def _part(self, part: int) -> Path:
        return self.drafts / f"video_{part}.mp4"

    def _waiting(self, part: int) -> Records:
        return Records(self.drafts / f"video_{part}.rgb", self.shape, "u1")


class ArrowVideo(SideBySide):
    needs_valid, heeds = True, frozenset({"--pixel-size", "--grid"})

    def panel_count(self) -> int:
        return 1

    def panels(self, result: Result) -> list[np.ndarray]:
        return [arrow_picture(self.target, result)]
