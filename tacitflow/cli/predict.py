"""`tacitflow predict INPUT... -o OUT`: write flow."""

import argparse
import logging
import re
from collections.abc import Sequence
from contextlib import suppress

from tacitflow import storage
from tacitflow.cli.arguments import Parser, model_from, planes_from, positive
from tacitflow.footage.finding import find_clips
from tacitflow.footage.mask_files import with_masks
from tacitflow.inference.outputs import FORMATS, Options
from tacitflow.inference.predict import plan, predict

log = logging.getLogger(__name__)


def run(arguments: Sequence[str]) -> None:
    parser = Parser("predict", "Write the flow of two images, or of every pair of frames in some footage.")
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="two images; or videos, TIFF stacks, folders, patterns, URLs")
    add("-o", "--out", required=True, help="a folder, or a file: .flo .npy .pfm .png .jpg .mp4 .mov .mkv .tif .csv")
    described = f"{', '.join(FORMATS)}; several with commas (default: by the file's name, or flo)"
    add("-f", "--format", action="extend", type=_formats, default=[], help=described)
    add("--backward", action="store_true", help="also the flow from the second frame to the first")
    add("--occlusion", action="store_true", help="also which pixels do not show in the second frame")
    add("--uncertainty", action="store_true", help="also the expected error, from a model that has learnt it")
    add("--max-speed", type=positive, metavar="PX", help="the flow drawn at full colour (default: from the clip)")
    add("--overwrite", action="store_true", help="replace files that exist")
    parser.add_model_flags()
    parser.add_footage_flags()
    add = parser.add_argument_group("measuring").add_argument
    add("--mask", metavar="IMAGE", help="the region to measure: where this image, or stack of them, is not black")
    add("--pixel-size", type=_length, metavar="LENGTH", help="such as 0.65um; for the TIFF stack and the CSV")
    add("--frame-interval", type=positive, metavar="SECONDS", help="from one frame to the next; for the same two")
    given = parser.read(arguments)

    pixel_size, unit = given.pixel_size or (1.0, "px")
    options = Options(
        given.stride or 1,
        given.backward,
        given.occlusion,
        given.max_speed,
        pixel_size,
        unit,
        given.frame_interval,
        given.uncertainty,
    )
    estimator = model_from(given)
    clips = with_masks(find_clips(given.inputs, planes_from(given)), given.mask)
    for task in plan(clips, given.out, given.format, options, given.overwrite):
        predict(estimator, task)
    if storage.suffix(given.out) == ".png" and not given.format:
        log.info("This is a 16-bit KITTI flow file; for a picture, add --format colour.")
    print(storage.absolute(given.out))


def _formats(text: str) -> list[str]:
    names = [name.strip() for name in text.lower().replace("color", "colour").split(",")]
    if unknown := [name for name in names if name not in FORMATS]:
        raise argparse.ArgumentTypeError(f"'{unknown[0]}' is not one of {', '.join(FORMATS)}")
    return names


def _length(text: str) -> tuple[float, str]:
    """Without a unit, lengths are in a nameless one."""
    plain = text.replace("\N{MICRO SIGN}", "u").replace("\N{GREEK SMALL LETTER MU}", "u")
    if parts := re.fullmatch(r"(.*?) ?([a-zA-Z]{0,12})", plain):
        with suppress(argparse.ArgumentTypeError):
            return positive(parts[1]), parts[2] or "unit"
    raise argparse.ArgumentTypeError(f"it must be a length such as 0.65um or 2mm, not '{text}'")
