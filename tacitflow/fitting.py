"""Adapting a model to a user's own footage: what `tacitflow fit` and `tacitflow.fit` both do."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tacitflow import storage
from tacitflow.config.aliases import translate
from tacitflow.config.checking import check_config
from tacitflow.config.layers import Layer, keyed_layer, option_layer, read_layers
from tacitflow.config.schema import STAGE_KEY
from tacitflow.config.stages import plan_phases
from tacitflow.footage.search.keywords import Reading
from tacitflow.methods.selection import StageMethods
from tacitflow.models.weights import BUILT_IN, Weights, model_name, read_weights
from tacitflow.trainer.jobs.request import Request, lasting_name
from tacitflow.trainer.launch.start import launch
from tacitflow.trainer.page import write_report
from tacitflow.trainer.run.folder import REPORT
from tacitflow.utils.devices import pick_device
from tacitflow.utils.errors import InputError

log = logging.getLogger(__name__)

OWN_NETWORK = "tacit"  # the type that the configs are tuned for
DISTILLING, DISTILLING_OTHERS = "fit_distillation", "fit_distillation_large"  # the configs
PHOTOMETRIC, FROM_SCRATCH = "fit", "fit_from_scratch"
PHOTOMETRIC_DATA = {"segments", "scenes_share"}
LABELS_WEIGHT = 20  # so that a labelled pair gives about as large a gradient as one that the teacher has labelled
MOST_VALIDATIONS = 5  # in a run that is counted in steps
PAIRS_A_MINUTE = 200  # of long footage that are looked at, and never fewer than the config's


@dataclass(frozen=True)
class Fit:
    footage: Sequence[str]
    reading: Reading
    minutes: float | None = None
    steps: int | None = None
    from_scratch: bool = False
    photometric: bool = False
    labels: str | None = None  # a list of labelled pairs


def run_fit(fit: Fit, request: Request, processes: int | None) -> str | None:
    """Train, and write the report. Gives the run folder, as `launch` does."""
    if fit.minutes and fit.steps:
        raise InputError("A fit takes minutes or steps, not both.")
    if fit.from_scratch and request.model:
        raise InputError("A fit from scratch starts from random weights, so it cannot be combined with a model.")
    request = replace(request, layers=_flag_layers(fit))
    if not (request.resume or _is_queued_after_an_upgrade(request)):
        name = request.name or re.sub(r"[^\w.-]+", "_", storage.stem(storage.absolute(fit.footage[0]))).strip("_")
        model = lasting_name(request.model or BUILT_IN, request)
        weights = None if fit.from_scratch else read_weights(model)
        config = _recipe(fit, request, weights)
        start = [_model_layer(model, weights, config)] if weights else []
        if fit.labels and config == DISTILLING:
            start.append(keyed_layer("--labels", {"methods.supervised.weight": LABELS_WEIGHT}))
        request = replace(request, config=config, name=name or "footage", layers=[*request.layers, *start])
        if config not in (PHOTOMETRIC, FROM_SCRATCH):
            _refuse_unread_settings(request)
    device = pick_device(request.device)
    if folder := launch(request, device, processes):
        if conclusion := write_report([folder], storage.join(folder, REPORT), device)[0].conclusion:
            log.info("%s", conclusion)
        log.info("Report: %s", storage.join(folder, REPORT))
    return folder


def _is_queued_after_an_upgrade(request: Request) -> bool:
    """If so, the run goes on with its stored config, since the recipes follow the built-in model."""
    run = request.requeued
    if not run or model_name(run.built_in()) == model_name(BUILT_IN):
        return False
    return bool(run.record()["command"][1:] == list(request.command[1:]))


def _recipe(fit: Fit, request: Request, weights: Weights | None) -> str:
    if not weights:
        return FROM_SCRATCH
    if request.segments and not fit.photometric:
        log.warning("--segments implies --photometric, as no other recipe uses them.")
    if fit.photometric or request.segments:
        return PHOTOMETRIC
    return DISTILLING if weights.config.type == OWN_NETWORK else DISTILLING_OTHERS


def _refuse_unread_settings(request: Request) -> None:
    """The recipes with a teacher inherit the photometric recipe's keys, and leave them unread."""
    settings = [option_layer(each) for each in request.settings]
    config = check_config([*read_layers(str(request.config)), *request.layers, *settings])
    stages = [StageMethods(phase.config) for phase in plan_phases(config)]
    if any(stage.uses_loss for stage in stages):
        return
    running = {name for stage in stages for name in stage.with_terms}
    for layer in settings:
        values = translate(layer.values, layer.source)
        idle = values.get("methods", {}).keys() - running or values.get("data", {}).keys() & PHOTOMETRIC_DATA
        if idle or "loss" in values or any(map(STAGE_KEY.fullmatch, values.get("train", ()))):
            raise InputError(f"{layer.source} is for the photometric recipe; add --photometric, or leave it out.")


def _flag_layers(fit: Fit) -> list[Layer]:
    flags: dict[str, dict[str, Any]] = {}
    for name, section in (("planes", fit.reading.planes), ("pairing", fit.reading.pairing)):
        for key, value in section.model_dump(exclude_defaults=True).items():
            flags["--" + key.replace("_", "-")] = {f"data.{name}.{key}": value}
    if fit.footage:
        flags["FOOTAGE"] = {"data.footage": fit.footage}
    if fit.reading.stride:
        flags["--stride"] = {"data.stride": fit.reading.stride}
    if fit.reading.mask:
        flags["--mask"] = {"data.mask": fit.reading.mask}
    if fit.labels:
        flags["--labels"] = {"data.labels": fit.labels, "methods.supervised": {}}
    if fit.minutes:
        flags["--minutes"] = {"train.minutes": fit.minutes}
        if fit.minutes > 10:
            flags["--minutes"]["data.max_pairs"] = round(PAIRS_A_MINUTE * fit.minutes)
    if fit.steps:
        every = -(-fit.steps // MOST_VALIDATIONS)
        flags["--steps"] = {"train.minutes": None, "train.epoch_num": fit.steps, "train.epoch_size": 1}
        flags["--steps"] |= {"train.val_epoch_size": every}
    return [keyed_layer(flag, settings) for flag, settings in flags.items()]


def _model_layer(model: str, weights: Weights, recipe: str) -> Layer:
    """The architecture is the one that the weights name."""
    settings: dict[str, Any] = {"model": weights.config.model_dump(mode="json"), "train.pretrained_model": model}
    if recipe == PHOTOMETRIC and weights.config.type != OWN_NETWORK:
        settings["train.lr_scheduler.params.max_lr"] = 1e-4  # larger networks are trained at lower rates
    return keyed_layer(weights.source, settings)
