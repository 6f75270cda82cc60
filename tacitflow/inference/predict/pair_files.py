"""The formats that have one file for each pair."""

import io
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from tacitflow import storage
from tacitflow.formats.colour_wheel import colour_flow
from tacitflow.formats.flow_files import write_flow
from tacitflow.formats.frames import write_picture
from tacitflow.inference.pictures import to_bytes
from tacitflow.inference.predict.field_files import text_header, write_vectors
from tacitflow.inference.predict.outputs import WAYS, Output, Result
from tacitflow.inference.predict.panels import arrow_picture, derived_pictures
from tacitflow.inference.predict.quantities import Quantities, derived_units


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

    def open(self, drafts: Path, finished: int) -> int:
        listing = cache(storage.listing)
        for index, start in enumerate(self.target.starts[:finished]):
            if not all(storage.name(url) in listing(storage.parent(url)).files for url in self.files(start)):
                return index
        return finished

    def write(self, result: Result) -> None:
        for url, flow in zip(self.files(result.start), result.flows, strict=True):
            if self.coloured:
                write_picture(url, colour_flow(flow, result.scales.speed))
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


class Arrows(_PerPair):
    suffixes, name, coloured = (".png", ".jpg", ".jpeg"), "_arrows", True

    def files(self, start: int) -> list[str]:
        return [self.file(start, "")]

    def write(self, result: Result) -> None:
        write_picture(self.file(result.start, ""), arrow_picture(self.target, result))


class DerivedPictures(_PerPair):
    suffixes = (".png",)

    def files(self, start: int) -> list[str]:
        return [self.file(start, f"_{name}") for name in derived_units(self.target)]

    def write(self, result: Result) -> None:
        for url, picture in zip(self.files(result.start), derived_pictures(self.target, result), strict=True):
            write_picture(url, picture)


class Vectors(_PerPair):
    suffixes, measured, holds_fields = (".txt",), True, True

    def files(self, start: int) -> list[str]:
        return [self.file(start, "")]

    def write(self, result: Result) -> None:
        own, text = Quantities(self.target), io.StringIO()
        text.write(text_header(own, own.units))
        write_vectors(text, own, own.planes(result), (), "\t")
        storage.write(self.file(result.start, ""), text.getvalue().encode())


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
