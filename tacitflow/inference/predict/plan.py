"""All that `predict` would write, checked before anything is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tacitflow import storage
from tacitflow.footage.clip import Clip
from tacitflow.inference.predict.hyperstack import Hyperstack
from tacitflow.inference.predict.options import Options
from tacitflow.inference.predict.outputs import Output, Target
from tacitflow.inference.predict.pair_files import Colour, Flo, Kitti, Npy, Occlusion, Pfm, Uncertainty
from tacitflow.inference.predict.side_by_side import SideBySide
from tacitflow.inference.predict.table import Speeds
from tacitflow.inference.predict.units import mention_scales, units_of
from tacitflow.storage.clashes import check_outputs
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
}


@dataclass(frozen=True)
class Task:
    """The work on one clip."""

    target: Target
    outputs: list[Output]

    def urls(self) -> Iterator[str]:
        return (url for output in self.outputs for url in output.urls())


@dataclass(frozen=True)
class Plan:
    url: str
    is_file: bool  # or a folder
    formats: list[str]
    tasks: list[Task]
    inputs: Sequence[str]  # as the user named them

    def urls(self) -> Iterator[str]:
        return (url for task in self.tasks for url in task.urls())


def make_plan(
    clips: Sequence[Clip],
    out: str,
    formats: Sequence[str],
    options: Options,
    inputs: Sequence[str] = (),
    weights: str | None = None,
) -> Plan:
    url, formats = storage.absolute(out), [name for name in FORMATS if name in formats]
    usable = [clip for clip in clips if clip.starts(options.stride)]
    if not usable:
        raise InputError(f"A stride of {options.stride} needs {options.stride + 1} frames in a row; no clip has them.")
    by_name = [name for name, kind in FORMATS.items() if storage.suffix(url) in kind.suffixes]
    one_file = names_a_file(out)
    if one_file:
        formats = formats or by_name[:1]
        _check_one_file(out, formats, by_name, usable, options.stride)
    elif storage.is_file(url):
        raise InputError(f"{out} is a file; -o takes a folder, or a name that ends as a format does.")
    elif storage.suffix(url)[1:].isalpha() and not out.endswith("/") and not storage.exists(url):
        raise InputError(f"No format ends in {storage.suffix(url)}; for a folder of that name, end it with a slash.")
    formats = formats or ["flo"]
    measured = any(FORMATS[name].measured for name in formats)
    if (options.pixel_size or options.interval or options.calibrated) and not measured:
        raise InputError("Only the formats tiff and csv carry physical units; add one of them to --format.")

    tasks = []
    for clip in usable:
        starts = clip.starts(options.stride)
        size = next(clip.pairs(starts[:1], options.stride))[0].shape[:2]
        place = url if len(usable) == 1 else storage.join(url, clip.name)
        target = Target(place, one_file, clip, starts, size, options, units_of(clip, options) if measured else None)
        outputs = [FORMATS[name](target) for name in formats]
        if any(output.per_pair for output in outputs):
            outputs += [Occlusion(target)] * options.occlusion + [Uncertainty(target)] * options.uncertainty
        tasks.append(Task(target, outputs))
    plan = Plan(url, one_file, formats, tasks, inputs)
    check_outputs(
        plan.urls(), [*inputs, *filter(None, [weights]), *(file for clip in clips for file in files_of(clip))]
    )
    mention_scales(usable, options, measured)
    return plan


def names_a_file(out: str) -> bool:
    return not out.endswith("/") and any(storage.suffix(out) in kind.suffixes for kind in FORMATS.values())


def files_of(clip: Clip) -> list[str]:
    return [*clip.files, *(clip.masks.files if clip.masks else ())]


def _check_one_file(out: str, formats: list[str], by_name: list[str], clips: Sequence[Clip], stride: int) -> None:
    if len(formats) > 1 or formats[0] not in by_name:
        raise InputError(f"{out} cannot hold {' and '.join(formats)}; give -o a folder.")
    if len(clips) > 1:
        raise InputError(f"{out} is one file, but there are {len(clips)} clips; give -o a folder.")
    if FORMATS[formats[0]].per_pair and (pairs := len(clips[0].starts(stride))) > 1:
        raise InputError(f"{out} holds one pair's flow, but there are {pairs:,} pairs; give -o a folder.")
