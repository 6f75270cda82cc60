"""The footage, warped onto its reference frame, as a stack with all its channels and z-slices."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from tacitflow import storage
from tacitflow.footage.clip import Stored
from tacitflow.footage.no_data import has_data, interpolated
from tacitflow.inference.motion.sampling import completed, grid_of, is_inside, sample
from tacitflow.inference.predict.hyperstack import LARGEST_CLASSIC
from tacitflow.inference.predict.options import Options
from tacitflow.inference.predict.outputs import Note, Output, Result, Target
from tacitflow.inference.predict.records import Records
from tacitflow.inference.provenance import as_lines
from tacitflow.utils.errors import InputError

IMAGEJ_TYPES = (np.uint8, np.uint16, np.float32)
GDAL_NODATA = 42113


class Aligned(Output):
    suffixes, name = (".tif", ".tiff"), "aligned"
    heeds = frozenset({"--pixel-size"})

    @classmethod
    def writers(cls, options: Options, suffix: str | None) -> list[type[Output]]:
        if options.reference is None:
            raise InputError("The format aligned needs the frame to align to, such as --reference 0.")
        return [cls]

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        (first,) = target.clip.stored(target.starts[:1])
        self.shape, self.dtype, self.fill = first.planes.shape, first.planes.dtype, first.fill
        self.fill = target.clip.scale.fill if self.fill is None else self.fill
        self.in_colour = first.is_rgb and self.dtype == np.uint8  # ImageJ takes deeper colours as channels
        self.frames: Iterator[Stored] | None = None

    def open(self, drafts: Path, finished: int) -> int:
        self.records = Records(drafts / "aligned", self.shape, self.dtype.str)
        return min(self.records.count(), finished)

    def write(self, result: Result) -> None:
        self.frames = self.frames or self.target.clip.stored(self.target.starts[result.index :])
        planes, points = next(self.frames).planes, grid_of(result.frame) + completed(result.flows[0])
        if (planes.shape, planes.dtype) != (self.shape, self.dtype):
            raise InputError(
                f"{self.target.clip.where(result.start)} has other channels or another bit depth than the first frame."
            )
        self.records.write(result.index, np.stack([_warped(image, points, self.fill) for image in planes]))

    def publish(self, notes: Sequence[Note]) -> None:
        (depth, height, width, channels), draft = self.shape, self.records.path.with_suffix(".whole")
        records = self.records.read(len(notes))
        if self.in_colour:
            axes, shape = "TZCYXS", (len(notes), depth, 1, height, width, 3)
            pages = (image for record in records for image in record)
        else:
            axes, shape = "TZCYX", (len(notes), depth, channels, height, width)  # type: ignore[assignment]
            pages = (plane for record in records for image in record for plane in np.moveaxis(image, -1, 0))
        is_large = len(notes) * self.records.length > LARGEST_CLASSIC
        imagej = self.dtype in IMAGEJ_TYPES and not is_large
        with tifffile.TiffWriter(draft, imagej=imagej, ome=not imagej, bigtiff=is_large) as writer:
            writer.write(
                map(np.ascontiguousarray, pages),
                shape=shape,
                dtype=self.dtype,
                photometric="rgb" if self.in_colour else "minisblack",
                extratags=[]
                if self.fill is None
                else [(GDAL_NODATA, "s", 0, repr(float(self.fill)).removesuffix(".0"), True)],
                **self._description(axes, imagej),
            )
        storage.move_in(draft, self.url)

    def _description(self, axes: str, imagej: bool) -> dict[str, Any]:
        """The scales are the file's own, except where a flag gives another."""
        options, (size, unit, interval, z_step) = self.target.options, self.target.clip.calibration
        if options.pixel_size:
            z_step = z_step if options.pixel_size[1] == unit else None
            side, unit = options.pixel_size
            size = (side * self.target.clip.pixel_aspect, side)
        interval = (interval := options.interval or interval) and interval * options.stride
        if imagej:
            said = {"unit": size and unit, "finterval": interval, "spacing": z_step}
            more = {"resolution": (1 / size[0], 1 / size[1])} if size else {}
        else:
            said, more = {"TimeIncrement": interval, "UUID": "urn:uuid:00000000-0000-0000-0000-000000000000"}, {}
            for axis, length in zip("XYZ", (*size, z_step) if size else (), strict=False):
                said |= {
                    f"PhysicalSize{axis}": length,
                    f"PhysicalSize{axis}Unit": length and unit.replace("um", "\N{MICRO SIGN}m"),
                }
        said["Info" if imagej else "Description"] = as_lines(options.provenance)
        return {"metadata": {"axes": axes} | {key: value for key, value in said.items() if value}, **more}


def _warped(image: np.ndarray, points: np.ndarray, fill: float | None) -> np.ndarray:
    """H x W x C. What is out of view or has no data gets the fill value; without one, NaN or else 0."""
    values = image.astype(np.result_type(image, np.float32))
    known = has_data(values) & (fill is None or (image != image.dtype.type(fill)).any(axis=-1))
    shown = is_inside(points, image)
    if not known.all():
        values = np.where(
            known[..., None],
            values,
            np.dstack([interpolated(each[..., None], known) for each in np.moveaxis(values, -1, 0)]),
        )
        shown &= sample(known[..., None], points)[..., 0] >= 0.5
    values = sample(values, points, cubic=True)
    if image.dtype.kind != "f":
        values = np.rint(values).clip(np.iinfo(image.dtype).min, np.iinfo(image.dtype).max)
    blank = fill if fill is not None else np.nan if image.dtype.kind == "f" else 0
    return np.where(shown[..., None], values, blank).astype(image.dtype)
