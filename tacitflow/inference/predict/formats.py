"""Which formats a command writes, and whether they can hold what it asks for."""

import re
from collections.abc import Sequence

from tacitflow import storage
from tacitflow.inference.predict.aligned import Aligned
from tacitflow.inference.predict.field_files import NetCdf
from tacitflow.inference.predict.hyperstack import Hyperstack
from tacitflow.inference.predict.options import Options
from tacitflow.inference.predict.outputs import Output
from tacitflow.inference.predict.pair_files import Arrows, Colour, Flo, Kitti, Npy, Pfm, Vectors
from tacitflow.inference.predict.side_by_side import SideBySide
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
EXTENSION = re.compile(r"\.([a-z]+|h5|hdf[45]|he5|nc[34]|m[24][av]|mp[23]|jp2|vc7|im7|h26[45]|y4m|3gp)")


def names_a_file(out: str) -> bool:
    return not out.endswith("/") and any(storage.suffix(out) in kind.suffixes for kind in FORMATS.values())


def chosen_formats(out: str, asked: Sequence[str], options: Options) -> list[str]:
    url, formats = storage.absolute(out), [name for name in FORMATS if name in asked]
    if names_a_file(out):
        by_name = [name for name, kind in FORMATS.items() if storage.suffix(url) in kind.suffixes]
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
    """A flag that no format would heed is refused."""
    suffix = storage.suffix(out) if names_a_file(out) else None
    kinds = list(dict.fromkeys(kind for name in formats for kind in FORMATS[name].writers(options, suffix)))
    heeded = {flag for kind in kinds for flag in kind.heeds}
    heeded |= {"--y-up"} if options.derive else set()  # it turns the sign of what is drawn of them
    if options.has_scales and "--pixel-size" not in heeded:
        raise InputError(
            "Only the formats tiff, csv, nc, vectors, colour, video, arrows and aligned carry physical units; "
            "add one of them to --format."
        )
    for flag, given, those in (
        ("--derive", options.derive, "nc, tiff, colour, video, or with --grid csv or vectors"),
        ("--grid", options.grid, "nc, tiff, csv, vectors or arrows"),
        ("--mean", options.mean, "nc, tiff, or with --grid csv or vectors"),
        ("--y-up", options.y_up, "nc, tiff, csv or vectors; files of flow keep v downward"),
    ):
        if given and flag not in heeded:
            raise InputError(f"{flag} needs the format {those}.")
    if options.reference is not None and (options.backward or options.uncertainty):
        raise InputError("A displacement from a reference frame has no --backward flow and no --uncertainty.")
    return kinds
