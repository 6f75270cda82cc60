"""The formats that have one file for each pair."""

import io
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from tacitflow import storage
from tacitflow.formats.flow_files import write_flow
from tacitflow.formats.frames import write_picture
from tacitflow.inference.pictures import to_bytes
from tacitflow.inference.predict.field_files import MeanText, piv_text, with_mean
from tacitflow.inference.predict.options import Options
from tacitflow.inference.predict.outputs import OF_FIELDS, WAYS, Output, Result
from tacitflow.inference.predict.panels import arrow_picture, colour_pictures, derived_pictures
from tacitflow.inference.predict.quantities import Quantities, derived_units
from tacitflow.inference.predict.side_by_side import ArrowVideo
from tacitflow.utils.errors import InputError


class _PerPair(Output):
    per_pair = True

    @classmethod
    def writers(cls, options: Options, suffix: str | None) -> list[type[Output]]:
        beside: dict[type[Output], bool] = {
            Occlusion: options.occlusion,
            Uncertainty: options.uncertainty,
            Valid: options.valid,
        }
        beside[DerivedPictures] = cls.coloured and bool(options.derive)
        return [cls, *(kind for kind, wanted in beside.items() if wanted)]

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
    heeds = frozenset({"--pixel-size"})

    def write(self, result: Result) -> None:
        for url, picture in zip(self.files(result.start), colour_pictures(self.target, result), strict=True):
            write_picture(url, picture)


class Arrows(_PerPair):
    suffixes, name = (".png", ".jpg", ".jpeg", *ArrowVideo.suffixes), "_arrows"
    coloured, needs_valid, heeds = True, True, ArrowVideo.heeds

    @classmethod
    def writers(cls, options: Options, suffix: str | None) -> list[type[Output]]:
        if options.reference is not None:
            raise InputError("The format arrows is for pairs; with --reference, use colour or video.")
        return [ArrowVideo] if suffix in ArrowVideo.suffixes else super().writers(options, suffix)

    def files(self, start: int) -> list[str]:
        return [self.file(start, "")]

    def write(self, result: Result) -> None:
        write_picture(self.file(result.start, ""), arrow_picture(self.target, result))


class DerivedPictures(_PerPair):
    suffixes, heeds = (".png",), frozenset({"--derive"})

    def files(self, start: int) -> list[str]:
        return [self.file(start, f"_{name}") for name in derived_units(self.target)]

    def write(self, result: Result) -> None:
        for url, picture in zip(self.files(result.start), derived_pictures(self.target, result), strict=True):
            write_picture(url, picture)


class Vectors(_PerPair):
    suffixes, heeds = (".txt",), OF_FIELDS
    measured = holds_fields = needs_valid = True

    @classmethod
    def writers(cls, options: Options, suffix: str | None) -> list[type[Output]]:
        if not options.grid:
            raise InputError("The format vectors needs --grid, such as --grid 16.")
        return with_mean(cls, MeanText, options, suffix)

    def files(self, start: int) -> list[str]:
        return [self.file(start, "")]

    def write(self, result: Result) -> None:
        own = Quantities(self.target)
        storage.write(self.file(result.start, ""), piv_text(own, own.units, own.planes(result), result.frame).encode())


class _Beside(_PerPair):
    """It lies beside the flow's file, whatever that ends in."""

    tag: str

    def files(self, start: int) -> list[str]:
        return [self.file(start, self.tag).rpartition(".")[0] + self.suffixes[0]]


class Occlusion(_Beside):
    suffixes, tag = (".png",), "_occlusion"

    def write(self, result: Result) -> None:
        assert result.occluded is not None
        write_picture(self.files(result.start)[0], to_bytes(result.occluded[..., None])[..., :1])


class Valid(_Beside):
    suffixes, tag = (".png",), "_valid"

    def write(self, result: Result) -> None:
        write_picture(self.files(result.start)[0], np.uint8(255) * result.valid[0][..., None])


class Uncertainty(_Beside):
    suffixes, tag = (".npy",), "_uncertainty"

    def write(self, result: Result) -> None:
        content = io.BytesIO()
        np.save(content, np.asarray(result.uncertainty))
        storage.write(self.files(result.start)[0], content.getvalue())
