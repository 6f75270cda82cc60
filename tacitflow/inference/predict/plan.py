"""All that `predict` would write, checked before anything is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tacitflow import storage
from tacitflow.footage.clip import Clip
from tacitflow.formats.frames import show_size
from tacitflow.inference.motion.following import frames_to_follow
from tacitflow.inference.predict.formats import chosen_formats, names_a_file, output_kinds
from tacitflow.inference.predict.options import Options
from tacitflow.inference.predict.outputs import Output, Target
from tacitflow.inference.predict.units import mention_scales, units_of
from tacitflow.storage.clashes import check_outputs
from tacitflow.utils.errors import InputError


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
    read: Sequence[str]  # every file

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
    usable = [clip for clip in clips if clip.starts(options.stride)]
    if not usable:
        raise InputError(f"A stride of {options.stride} needs {options.stride + 1} frames in a row; no clip has them.")
    url, one_file, formats = storage.absolute(out), names_a_file(out), chosen_formats(out, formats, options)
    kinds = output_kinds(out, formats, options)
    if one_file and len(usable) > 1:
        raise InputError(f"{out} is one file, but there are {len(usable)} clips; give -o a folder.")
    measured = any(kind.measured for kind in kinds)
    asked = options.asked._replace(
        valid=options.valid or bool(options.derive) or any(kind.needs_valid for kind in kinds)
    )

    tasks = []
    for clip in usable:
        starts = clip.starts(options.stride)
        size = next(clip.pairs(starts[:1], options.stride))[0].shape[:2]
        if options.reference is not None:
            starts = list(frames_to_follow(clip, options.reference, options.stride))
        if one_file and kinds[0].per_pair and len(starts) > 1:
            counted = "pairs" if options.reference is None else "frames"
            raise InputError(f"{out} holds one pair's flow, but there are {len(starts):,} {counted}; give -o a folder.")
        for flag, side in (("--grid", options.grid or 1), ("--window", options.window if options.derive else 1)):
            if side > min(size):
                raise InputError(f"{flag} {side} is larger than the frames of {clip.url}, which are {show_size(size)}.")
        place = url if len(usable) == 1 else storage.join(url, clip.name)
        units = units_of(clip, options) if measured or options.has_scales or options.derive else None
        target = Target(place, one_file, clip, starts, size, options, units, asked)
        tasks.append(Task(target, [kind(target) for kind in kinds]))
    read = [*inputs, *filter(None, [weights]), *(file for clip in clips for file in files_of(clip))]
    plan = Plan(url, one_file, formats, tasks, inputs, read)
    check_outputs(plan.urls(), read)
    if formats != ["aligned"]:  # which keeps the file's own scales
        mention_scales(usable, options, measured)
    return plan


def files_of(clip: Clip) -> list[str]:
    return [*clip.files, *(clip.masks.files if clip.masks else ())]
