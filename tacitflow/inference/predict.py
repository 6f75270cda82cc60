"""Flow for a whole clip, a pair at a time."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tacitflow import storage
from tacitflow.footage.clip import Clip
from tacitflow.footage.continuity import Kind, Step, classify, measure, thumbnail
from tacitflow.formats.colour_wheel import colour_scale
from tacitflow.formats.frames import show_size
from tacitflow.inference.estimator import FlowEstimator, both_ways, one_way, with_uncertainty
from tacitflow.inference.outputs import FORMATS, Occlusion, Options, Output, Result, Target, Uncertainty
from tacitflow.inference.pictures import visibility
from tacitflow.utils.console import Meter
from tacitflow.utils.errors import InputError

log = logging.getLogger(__name__)

PAIRS_FOR_COLOURS = 8


@dataclass(frozen=True)
class Task:
    clip: Clip
    starts: list[int]
    options: Options
    outputs: list[Output]


def plan(clips: Sequence[Clip], out: str, formats: Sequence[str], options: Options, overwrite: bool) -> list[Task]:
    """All that would be written, checked before anything is."""
    url, formats = storage.absolute(out), list(dict.fromkeys(formats))
    usable = [clip for clip in clips if clip.starts(options.stride)]
    if not usable:
        raise InputError(f"A stride of {options.stride} needs {options.stride + 1} frames in a row; no clip has them.")
    by_name = [name for name, kind in FORMATS.items() if storage.suffix(url) in kind.suffixes]
    one_file = bool(by_name) and not out.endswith("/")
    if one_file:
        formats = formats or by_name[:1]
        _check_one_file(out, formats, by_name, usable, options.stride)
    elif storage.is_file(url):
        raise InputError(f"{out} is a file; -o takes a folder, or a name that ends as a format does.")
    elif storage.suffix(url)[1:].isalpha() and not out.endswith("/") and not storage.exists(url):
        raise InputError(f"No format ends in {storage.suffix(url)}; for a folder of that name, end it with a slash.")
    formats = formats or ["flo"]
    if (options.unit != "px" or options.interval) and not {"tiff", "csv"} & set(formats):
        raise InputError("Only the formats tiff and csv carry physical units; add one of them to --format.")

    tasks = []
    for clip in usable:
        starts = clip.starts(options.stride)
        size = next(clip.pairs(starts[:1], options.stride))[0].shape[:2]
        place = url if len(usable) == 1 else storage.join(url, clip.name)
        target = Target(place, one_file, clip, starts, size, options)
        outputs = [FORMATS[name](target) for name in formats]
        if any(output.per_pair for output in outputs):
            outputs += [Occlusion(target)] * options.occlusion + [Uncertainty(target)] * options.uncertainty
        tasks.append(Task(clip, starts, options, outputs))
    _check_free(tasks, overwrite)
    return tasks


def _check_one_file(out: str, formats: list[str], by_name: list[str], clips: Sequence[Clip], stride: int) -> None:
    if len(formats) > 1 or formats[0] not in by_name:
        raise InputError(f"{out} cannot hold {' and '.join(formats)}; give -o a folder.")
    if len(clips) > 1:
        raise InputError(f"{out} is one file, but there are {len(clips)} clips; give -o a folder.")
    if FORMATS[formats[0]].per_pair and (pairs := len(clips[0].starts(stride))) > 1:
        raise InputError(f"{out} holds one pair's flow, but there are {pairs:,} pairs; give -o a folder.")


def _check_free(tasks: Sequence[Task], overwrite: bool) -> None:
    listing = cache(storage.listing)
    inputs = {storage.absolute(url) for task in tasks for url in task.clip.files}
    inputs |= {url for task in tasks if task.clip.masks for url in task.clip.masks.files}
    for url in (url for task in tasks for output in task.outputs for url in output.urls()):
        if url in inputs:
            raise InputError(f"{url} is one of the inputs; choose another -o.")
        if not overwrite and storage.name(url) in listing(storage.parent(url)).files:
            raise InputError(f"{url} exists; choose another -o, or add --overwrite.")


def predict(estimator: FlowEstimator, task: Task) -> None:
    clip, options = task.clip, task.options
    if options.max_speed is None and len(task.starts) > 1 and any(output.coloured for output in task.outputs):
        options = replace(options, max_speed=_speed_to_draw(estimator, task))
    steps: list[Step] = []
    with ExitStack() as stack:
        meter = stack.enter_context(Meter(clip.name, "pairs", len(task.starts)))
        for output in task.outputs:
            stack.enter_context(output.open())
        for start, (first, second) in zip(task.starts, clip.pairs(task.starts, options.stride), strict=True):
            result = _result(estimator, task, start, first, second, options.max_speed)
            for output in task.outputs:
                output.write(result)
            steps.append(measure(thumbnail(first), thumbnail(second)))
            meter.advance_aloud()
        kinds = classify(steps, options.stride)
        for output in task.outputs:
            output.finish(kinds)
    _warn_of_cuts(task, kinds)
    scale = f"; full colour is {options.max_speed:.3g} px" if options.max_speed else ""
    log.info("%s: %s pair%s%s", clip.name, f"{len(steps):,}", "s" * (len(steps) > 1), scale)


def _result(
    estimator: FlowEstimator, task: Task, start: int, first: np.ndarray, second: np.ndarray, speed: float | None
) -> Result:
    options, size = task.options, task.outputs[0].target.size
    if first.shape[:2] != size and not all(each.per_pair for each in task.outputs):
        raise InputError(f"{task.clip.where(start)} is {show_size(first.shape)}, unlike the first {show_size(size)}.")
    both = options.backward or options.occlusion
    if options.uncertainty:
        *flows, doubt = with_uncertainty(estimator, first, second, both)
    else:
        flows = both_ways(estimator, first, second) if both else [one_way(estimator, first, second)]

    occluded = 1 - visibility(*flows)[..., 0] if options.occlusion else None
    flows, uncertainty = flows[: 1 + options.backward], doubt[..., 0] if options.uncertainty else None
    return Result(start, first, flows, occluded, speed or colour_scale(flows[0]), uncertainty)


def _speed_to_draw(estimator: FlowEstimator, task: Task) -> float:
    """One scale for the whole clip, from pairs spread over it. The fastest of them may be a cut, so it is left out."""
    places = sorted({int(place) for place in np.linspace(0, len(task.starts) - 1, PAIRS_FOR_COLOURS)})
    speeds = []
    for first, second in task.clip.pairs([task.starts[place] for place in places], task.options.stride):
        speeds.append(colour_scale(one_way(estimator, first, second)))
    return sorted(speeds)[-2 if len(speeds) > 3 else -1]


def _warn_of_cuts(task: Task, kinds: Sequence[Kind]) -> None:
    if cuts := [start for start, kind in zip(task.starts, kinds, strict=True) if kind == "cut"]:
        log.warning(
            "%d pairs span a cut, so their flow means nothing; the first starts at %s.",
            len(cuts),
            task.clip.where(cuts[0]),
        )
