"""The files that `predict` writes, one class a format."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tifffile

from tacitflow import storage
from tacitflow.footage.clip import Clip
from tacitflow.footage.continuity import Kind
from tacitflow.formats.colour_wheel import colour_flow
from tacitflow.formats.flow_files import write_flow
from tacitflow.formats.frames import Size, write_picture
from tacitflow.formats.video_writer import VideoWriter
from tacitflow.inference.pictures import to_bytes

USUAL_RATE = 25.0  # frames a second, for a video of footage that names none
WHITEST_UNCERTAINTY = 2.0  # px
WAYS = ("", "_backward")


@dataclass(frozen=True)
class Options:
    stride: int = 1
    backward: bool = False
    occlusion: bool = False
    max_speed: float | None = None
    pixel_size: float = 1.0
    unit: str = "px"
    interval: float | None = None  # seconds from one frame to the next
    uncertainty: bool = False

    @property
    def to_speed(self) -> float:
        """From a pair's flow in pixels to `speed_unit`."""
        return self.pixel_size / (self.stride * (self.interval or 1))

    @property
    def speed_unit(self) -> str:
        return f"{self.unit}/{'s' if self.interval else 'frame'}"


@dataclass(frozen=True)
class Target:
    url: str
    is_file: bool  # or a folder
    clip: Clip
    starts: Sequence[int]
    size: Size
    options: Options


class Result(NamedTuple):
    start: int
    frame: np.ndarray
    flows: list[np.ndarray]  # forward and, if asked for, backward; NaN outside the region
    occluded: np.ndarray | None  # H x W of 0 and 1; NaN outside the region
    speed: float  # to draw at full colour
    uncertainty: np.ndarray | None  # H x W, in px; NaN outside the region


class Output:
    suffixes: ClassVar[tuple[str, ...]]  # that a file of it may end in; in a folder, the first
    name: ClassVar[str] = ""  # in a folder: of the file, or what follows each frame's name
    per_pair = False
    coloured = False

    def __init__(self, target: Target) -> None:
        self.target = target
        self.url = target.url if target.is_file else storage.join(target.url, self.name + self.suffixes[0])

    def urls(self) -> Iterator[str]:
        yield self.url

    def open(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def write(self, result: Result) -> None:
        raise NotImplementedError

    def finish(self, kinds: Sequence[Kind]) -> None:
        """Told at the end which pairs were repeats or cuts."""


class _PerPair(Output):
    per_pair = True

    def urls(self) -> Iterator[str]:
        return (url for start in self.target.starts for url in self.files(start))

    def files(self, start: int) -> list[str]:
        return [self.file(start, way) for way in WAYS[: 1 + self.target.options.backward]]

    def file(self, start: int, way: str) -> str:
        if self.target.is_file:
            stem, dot, suffix = self.url.rpartition(".")
            return stem + way + dot + suffix
        return storage.join(self.target.url, self.target.clip.frame_name(start) + way + self.name + self.suffixes[0])

    def write(self, result: Result) -> None:
        for url, flow in zip(self.files(result.start), result.flows, strict=True):
            if self.coloured:
                write_picture(url, colour_flow(flow, result.speed))
            else:
                write_flow(url, flow)


class Flo(_PerPair):
    suffixes = (".flo",)


class Kitti(_PerPair):
    suffixes = (".png",)


class Npy(_PerPair):
    suffixes = (".npy",)


class Pfm(_PerPair):
    suffixes = (".pfm",)


class Colour(_PerPair):
    suffixes, name, coloured = (".png", ".jpg", ".jpeg"), "_colour", True


class Occlusion(_PerPair):
    suffixes = (".png",)

    def files(self, start: int) -> list[str]:
        return [self.file(start, "_occlusion").rpartition(".")[0] + ".png"]

    def write(self, result: Result) -> None:
        assert result.occluded is not None
        write_picture(self.files(result.start)[0], to_bytes(result.occluded[..., None])[..., :1])


class Uncertainty(_PerPair):
    suffixes = (".npy",)

    def files(self, start: int) -> list[str]:
        return [self.file(start, "_uncertainty").rpartition(".")[0] + ".npy"]

    def write(self, result: Result) -> None:
        content = io.BytesIO()
        np.save(content, np.asarray(result.uncertainty))
        storage.write(self.files(result.start)[0], content.getvalue())


class SideBySide(Output):
    suffixes, name, coloured = (".mp4", ".mov", ".mkv"), "flow", True

    @contextmanager
    def open(self) -> Iterator[None]:
        rate = self.target.clip.rate or USUAL_RATE
        with (
            storage.writing(self.url) as draft,
            draft.open("wb") as file,
            closing(VideoWriter(file, storage.suffix(self.url), rate)) as self.writer,
        ):
            yield

    def write(self, result: Result) -> None:
        panels = [to_bytes(result.frame), *(colour_flow(flow, result.speed) for flow in result.flows)]
        panels += [] if result.occluded is None else [to_bytes(result.occluded[..., None])]
        panels += [] if result.uncertainty is None else [to_bytes(result.uncertainty[..., None] / WHITEST_UNCERTAINTY)]
        self.writer.write(np.hstack(panels))


class Hyperstack(Output):
    """ImageJ's layout: one header, then all the planes end to end."""

    suffixes, name = (".tif", ".tiff"), "flow"

    @contextmanager
    def open(self) -> Iterator[None]:
        options, count = self.target.options, len(self.target.starts)
        names = [f"{axis}{way} ({options.speed_unit})" for way in WAYS[: 1 + options.backward] for axis in "uv"]
        names += ["occluded"] * options.occlusion + [f"uncertainty ({options.speed_unit})"] * options.uncertainty
        metadata: dict[str, Any] = {"axes": "TCYX", "mode": "grayscale", "Labels": names * count}
        metadata |= {"unit": "pixel" if options.unit == "px" else options.unit}
        metadata |= {"finterval": options.interval} if options.interval else {}
        shape, resolution = (count, len(names), *self.target.size), (1 / options.pixel_size,) * 2
        with storage.writing(self.url) as draft:
            with tifffile.TiffWriter(draft, imagej=True, byteorder="<") as writer:
                truncate = 4 * int(np.prod(shape)) > 2**32 - 2**25  # as ImageJ does past 4 GB: list only the first page
                place = writer.write(
                    shape=shape,
                    dtype="<f4",
                    resolution=resolution,
                    metadata=metadata,
                    truncate=truncate,
                    returnoffset=True,
                )
            assert place
            with draft.open("r+b") as self.file:
                self.file.seek(place[0])
                yield

    def write(self, result: Result) -> None:
        planes = [plane * self.target.options.to_speed for flow in result.flows for plane in flow.transpose(2, 0, 1)]
        planes += [] if result.occluded is None else [result.occluded]
        planes += [] if result.uncertainty is None else [result.uncertainty * self.target.options.to_speed]
        for plane in planes:
            self.file.write(plane.astype("<f4").tobytes())


class Speeds(Output):
    suffixes, name = (".csv",), "speed"
    FIGURES = ("mean_speed", "median_speed", "p95_speed", "mean_u", "mean_v")

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.rows: list[list[float]] = []

    def write(self, result: Result) -> None:
        inside = np.isfinite(result.flows[0]).all(axis=-1)
        velocity = result.flows[0][inside].astype(np.float64) * self.target.options.to_speed
        speed = np.linalg.norm(velocity, axis=-1)
        figures = [speed.mean(), *np.percentile(speed, [50, 95]), *velocity.mean(axis=0)]
        figures += [] if result.occluded is None else [result.occluded[inside].mean()]
        if result.uncertainty is not None:
            figures.append(result.uncertainty[inside].mean() * self.target.options.to_speed)
        self.rows.append(figures)

    def finish(self, kinds: Sequence[Kind]) -> None:
        options, text = self.target.options, io.StringIO()
        unit = options.speed_unit.replace("/", "_per_")
        header = ["frame", "name", *["time_s"] * bool(options.interval), *(f"{name}_{unit}" for name in self.FIGURES)]
        writer = csv.writer(text)
        header += ["occluded_share"] * options.occlusion + [f"mean_uncertainty_{unit}"] * options.uncertainty
        writer.writerow([*header, "note"])
        for start, figures, kind in zip(self.target.starts, self.rows, kinds, strict=True):
            seconds = [f"{self.target.clip.moment(start) * options.interval:.9g}"] if options.interval else []
            cells = ["" if kind == "cut" else f"{figure:.6g}" for figure in figures]
            name = _as_text(self.target.clip.frame_name(start))
            writer.writerow([start, name, *seconds, *cells, "" if kind == "motion" else kind])
        storage.write(self.url, text.getvalue().encode(errors="replace"))


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


FORMATS: dict[str, type[Output]] = {
    "flo": Flo,
    "kitti": Kitti,
    "npy": Npy,
    "pfm": Pfm,
    "colour": Colour,
    "video": SideBySide,
    "tiff": Hyperstack,
    "csv": Speeds,
}
