"""Which formats a command writes, and whether they can hold what it asks for."""

import re
from collections.abc import Sequence

from tacitflow import storage
from tacitflow.inference.predict.aligned import Aligned
from tacitflow.inference.predict.field_files import MeanStack, MeanTable, MeanText, NetCdf, VectorTable
from tacitflow.inference.predict.hyperstack import Hyperstack
from tacitflow.inference.predict.options import Options
from tacitflow.inference.predict.outputs import Output
from tacitflow.inference.predict.pair_files import (
    Arrows,
    Colour,
    DerivedPictures,
    Flo,
    Kitti,
    Npy,
    Occlusion,
    Pfm,
    Uncertainty,
    Vectors,
)
from tacitflow.inference.predict.side_by_side import ArrowVideo, SideBySide
from tacitflow.inference.predict.table import Speeds
from tacitflow.utils.errors import InputError

FORMATS: dict[str, type[Output]] = {
    "flo": Flo,
    "kitti": Kitti,
    "npy": Npy,
    "pfm": Pfm,
    "colour": Colour,
    "video": SideBySide,
    "tiff": Hyperstack,
    "csv": Speeds,
    "nc": NetCdf,
    "vectors": Vectors,
    "arrows": Arrows,
    "aligned": Aligned,
}
MEANS: dict[type[Output], type[Output]] = {Hyperstack: MeanStack, VectorTable: MeanTable, Vectors: MeanText}
EXTENSION = re.compile(r"\.([a-z]+|h5|hdf[45]|he5|nc[34]|m[24][av]|mp[23]|jp2|vc7|im7|h26[45]|y4m|3gp)")


def names_a_file(out: str) -> bool:
    return not out.endswith("/") and any(storage.suffix(out) in kind.suffixes for kind in FORMATS.values())


def chosen_formats(out: str, asked: Sequence[str], options: Options) -> list[str]:
    url, formats = storage.absolute(out), [name for name in FORMATS if name in asked]
    if names_a_file(out):
        by_name = [name for name, kind in FORMATS.items() if storage.suffix(url) in kind.suffixes]
        by_name += ["arrows"] * ("video" in by_name)
        if len(formats) > 1 or not set(formats) <= set(by_name):
            raise InputError(f"{out} cannot hold {' and '.join(formats)}; give -o a folder.")
        return formats or by_name[:1]
    if storage.is_file(url):
        raise InputError(f"{out} is a file; -o takes a folder, or a name that ends as a format does.")
    if EXTENSION.fullmatch(storage.suffix(url)) and not out.endswith("/") and not storage.exists(url):
        known = ", ".join(f"{name} ({' '.join(kind.suffixes)})" for name, kind in FORMATS.items())
        raise InputError(
            f"No format ends in {storage.suffix(url)}: they are {known}; "
            "for a folder of that name, end it with a slash."
        )
    return formats or ["vectors" if options.grid else "flo"]


def output_kinds(out: str, formats: Sequence[str], options: Options) -> list[type[Output]]:
    """A single file holds the mean in place of the pairs, except that NetCDF has room for both."""
    one_file, kinds = names_a_file(out), [FORMATS[name] for name in formats]
    kinds = [VectorTable if kind is Speeds and options.grid else kind for kind in kinds]
    if one_file and kinds == [Arrows] and storage.suffix(out) in ArrowVideo.suffixes:
        kinds = [ArrowVideo]
    _check_flags(kinds, options)
    means = [MEANS[kind] for kind in kinds if kind in MEANS and options.mean]
    kinds = means if one_file and means else kinds + means
    if any(kind.per_pair and not kind.holds_fields for kind in kinds):
        kinds += [Occlusion] * options.occlusion + [Uncertainty] * options.uncertainty
    return kinds + [DerivedPictures] * bool(options.derive and {Colour, Arrows} & set(kinds))


def _check_flags(kinds: Sequence[type[Output]], options: Options) -> None:
    """A flag that no format would heed is refused."""
    fields, tables = any(kind.holds_fields for kind in kinds), any(kind.measured for kind in kinds)
    drawn = bool(options.derive) and any(kind.coloured for kind in kinds)
    arrows = bool({Arrows, ArrowVideo} & set(kinds))
    scaled = tables or drawn or arrows or bool({SideBySide, Aligned} & set(kinds))
    if options.has_scales and not scaled:
        raise InputError(
            "Only the formats tiff, csv, nc, vectors, video, arrows and aligned carry physical units; "
            "add one of them to --format."
        )
    for flag, given, heeded, formats in (
        (
            "--derive",
            options.derive,
            fields or (drawn and ArrowVideo not in kinds),
            "nc, tiff, colour, video, or with --grid csv or vectors",
        ),
        ("--grid", options.grid, fields or arrows, "nc, tiff, csv, vectors or arrows"),
        ("--mean", options.mean, fields, "nc, tiff, or with --grid csv or vectors"),
        ("--y-up", options.y_up, tables or drawn, "nc, tiff, csv or vectors; files of flow keep v downward"),
    ):
        if given and not heeded:
            raise InputError(f"{flag} needs the format {formats}.")
    if Vectors in kinds and not options.grid:
        raise InputError("The format vectors needs --grid, such as --grid 16.")
    if Aligned in kinds and options.reference is None:
        raise InputError("The format aligned needs the frame to align to, such as --reference 0.")
    if options.reference is not None and (options.backward or options.uncertainty):
        raise InputError("A displacement from a reference frame has no --backward flow and no --uncertainty.")
    if options.reference is not None and arrows:
        raise InputError("The format arrows is for pairs; with --reference, use colour or video.")
