"""`tacitflow fit FOOTAGE...`: adapt a model to the user's own footage."""

import argparse
import logging
import re
from collections.abc import Sequence
from typing import Any

from tacitflow import storage
from tacitflow.cli.arguments import Parser, count, pairing_from, planes_from, positive, request_from
from tacitflow.cli.report import write_report
from tacitflow.config.checking import translated
from tacitflow.config.layers import Layer, flatten, keyed_layer, option_layer
from tacitflow.models.weights import BUILT_IN, read_weights
from tacitflow.trainer.launch.start import launch
from tacitflow.trainer.run.folder import REPORT
from tacitflow.utils.devices import pick_device

log = logging.getLogger(__name__)

MOST_VALIDATIONS = 5  # in a run that is counted in steps
DISTILLING, PHOTOMETRIC, FROM_SCRATCH = "fit_distillation", "fit", "fit_from_scratch"  # the configs
PHOTOMETRIC_KEYS = re.compile(r"loss\..*|methods\.(?!distillation$).*|data\.(segments|scenes_share)|train\.stage\d+")
PAIRS_A_MINUTE = 200  # of long footage that are looked at, and never fewer than the config's


def run(arguments: Sequence[str]) -> None:
    parser = Parser(
        "fit", "Adapt a model to your own footage, with no labels. The last line printed is the run folder."
    )
    add = parser.add_argument
    add("footage", nargs="*", metavar="FOOTAGE", help="videos, TIFF stacks, folders of frames or clips, patterns, URLs")
    add("--minutes", type=positive, metavar="M", help="how long to train (default: 10)")
    add("--steps", type=count, metavar="N", help="or how many steps; such a run repeats exactly")
    add("--from-scratch", action="store_true", help="start from random weights, with generated scenes mixed in")
    add("--photometric", action="store_true", help="learn from photometric losses and collages, not from a teacher")
    parser.add_weights_flag()
    parser.add_footage_flags()
    parser.add_run_flags("fit")
    options = parser.read(arguments)
    if options.minutes and options.steps:
        parser.error("give --minutes or --steps, not both")
    if options.from_scratch and options.model:
        parser.error("--from-scratch starts from random weights, so it cannot be combined with -m")
    if not options.footage and not options.resume:
        parser.error("name the footage to fit, or a run to go on with (--resume)")

    more: dict[str, Any] = {"layers": _flag_layers(options)}
    if not options.resume:
        name = options.name or re.sub(r"[^\w.-]+", "_", storage.stem(storage.absolute(options.footage[0]))).strip("_")
        more |= {"config": _recipe(options), "name": name or "footage"}
        if not options.from_scratch:
            more["layers"] += _model_layers(options.model or BUILT_IN, distils=more["config"] == DISTILLING)
    device = pick_device(options.device)
    if folder := launch(request_from(options, ["fit", *arguments], **more), device, options.nproc, options.plugin):
        if verdict := write_report([folder], storage.join(folder, REPORT), device)[0].verdict:
            log.info("%s", verdict)
        log.info("Report: %s", storage.join(folder, REPORT))
        print(folder)


def _recipe(options: argparse.Namespace) -> str:
    """Segments, and the keys of losses and of other methods, mean something only to the photometric recipe."""
    if options.from_scratch:
        return FROM_SCRATCH
    keys = (f"{name}.{key}" for name, part in _sections(options.settings).items() for key in part)
    named = any(map(PHOTOMETRIC_KEYS.fullmatch, keys))
    return PHOTOMETRIC if options.photometric or options.segments or named else DISTILLING


def _sections(settings: Sequence[str]) -> dict[str, dict[str, Any]]:
    values = flatten(translated(list(map(option_layer, settings))))
    return {name: part for name, part in values.items() if isinstance(part, dict)}


def _flag_layers(options: argparse.Namespace) -> list[Layer]:
    planes = planes_from(options).model_dump(exclude_none=True, exclude={"strict"})
    flags: dict[str, dict[str, Any]] = {
        f"--{key}": {f"data.planes.{key}": value, "data.planes.strict": True} for key, value in planes.items()
    }
    for key, value in pairing_from(options).model_dump(exclude_defaults=True).items():
        flags["--" + key.replace("_", "-")] = {f"data.pairing.{key}": value}
    if options.footage:
        flags["FOOTAGE"] = {"data.footage": options.footage}
    if options.stride:
        flags["--stride"] = {"data.stride": options.stride}
    if options.mask:
        flags["--mask"] = {"data.mask": options.mask}
    if options.minutes:
        flags["--minutes"] = {"train.minutes": options.minutes}
        if options.minutes > 10:
            flags["--minutes"]["data.max_pairs"] = round(PAIRS_A_MINUTE * options.minutes)
    if options.steps:
        every = -(-options.steps // MOST_VALIDATIONS)
        flags["--steps"] = {"train.minutes": None, "train.epoch_num": options.steps, "train.epoch_size": 1}
        flags["--steps"] |= {"train.val_epoch_size": every}
    return [keyed_layer(flag, settings) for flag, settings in flags.items()]


def _model_layers(model: str, distils: bool) -> list[Layer]:
    """The architecture is the one that the weights name."""
    weights = read_weights(model)
    settings: dict[str, Any] = {"model": weights.config.model_dump(mode="json"), "train.pretrained_model": model}
    if weights.config.type == "tacit":
        settings["model"] |= {"smoother": True, "all_sweeps": True, "as_tested": distils}
    else:
        settings["train.lr_scheduler.params.max_lr"] = 1e-4  # larger networks are trained at lower rates
        if distils:
            settings |= {"methods.distillation.teacher": BUILT_IN, "train.valid_size": 1}
            settings["data.data_aug.para_crop"] = [128, 256]  # their steps are slow
    return [keyed_layer(weights.source, settings)]
