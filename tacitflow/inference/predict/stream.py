"""The loop over clips and pairs, which can be broken off at any moment and taken up again."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import av
import numpy as np

from tacitflow.footage.continuity import Kind, Step, classify, glimpses, measure_glimpses, pairing_warning
from tacitflow.formats.frames import show_size
from tacitflow.inference.estimator import FlowEstimator
from tacitflow.inference.predict.outputs import Scales, Target
from tacitflow.inference.predict.plan import Task
from tacitflow.inference.predict.progress import Progress
from tacitflow.inference.predict.records import Records
from tacitflow.inference.predict.results import Turn, result_of, scales_to_draw, turns
from tacitflow.storage import Outage
from tacitflow.utils.console import Meter
from tacitflow.utils.errors import InputError, Interrupted
from tacitflow.utils.signals import StopRequest, stop_requests

log = logging.getLogger(__name__)

GO_ON = "run the same command with --resume to go on"


class _Unreadable(InputError):
    """A frame in the middle of a clip."""


def predict(estimator: FlowEstimator, progress: Progress, announce: Callable[[], None] = lambda: None) -> None:
    """All of a plan that is not finished. `announce` is called once, when nothing is left to refuse."""
    try:
        with progress, stop_requests() as stop:
            left = [number for number in range(len(progress.plan.tasks)) if not progress.is_finished(number)]
            for number in left:
                _predict_clip(estimator, progress, number, stop, announce)
            progress.finish()
    except KeyboardInterrupt:
        raise Interrupted(f"Interrupted; {GO_ON}.") from None
    if not left:
        announce()
        log.info("The results are finished already.")


def _predict_clip(
    estimator: FlowEstimator, progress: Progress, number: int, stop: StopRequest, announce: Callable[[], None]
) -> None:
    task = progress.plan.tasks[number]
    target, finished, total = task.target, progress.finished_pairs(number), len(task.target.starts)
    scales = _scales(estimator, progress, number)
    speed = scales.speed if scales else None
    # A model that cannot do what is asked fails here, before anything is written.
    is_tried = progress.begun or finished or target.options.reference is not None
    ahead = [] if is_tried else [result_of(target, 0, next(_turns(estimator, task, 0)), scales)]
    is_first = not progress.begun
    with _writing(progress.plan.url):
        drafts = progress.drafts(number)
    kept, steps = [], Records(drafts / "steps", (len(Step._fields),), "<f8")
    for output in task.outputs:
        with _writing(output.url):
            kept.append(output.open(drafts, finished))
    if is_first:
        announce()
    if min(kept):
        log.info("%s: going on after %s of %s pairs", target.clip.name, f"{min(kept):,}", f"{total:,}")

    done, failure, in_pairs = min(*kept, steps.count()), None, target.options.reference is None
    try:
        with Meter(target.clip.name, "pairs", total, done) as meter:
            for turn in _turns(estimator, task, done):
                if stop.number:
                    where = f"{done:,} of the {total:,} pairs of {target.clip.name}"
                    raise Interrupted(f"Stopped after {where}; {GO_ON}.", stop.number)
                if waiting := [output for output, count in zip(task.outputs, kept, strict=True) if count <= done]:
                    result = ahead.pop() if ahead else result_of(target, done, turn, scales)
                for output in waiting:
                    with _writing(target.url if output.per_pair else output.url):
                        output.write(result)
                with _writing(progress.plan.url):
                    steps.write(
                        done, np.array(measure_glimpses(*map(glimpses, turn.frames)) if in_pairs else Step(0, 0))
                    )
                    progress.advance(number, done + 1, speed)
                done += 1
                meter.advance_aloud()
    except _Unreadable as error:
        failure = error

    measured = [Step(*step) for step in steps.read(done)] if done else []
    kinds: list[Kind] = (
        classify(measured, target.options.stride, target.clip.double_frames) if in_pairs else ["motion"] * done
    )
    for output in task.outputs if done else ():
        with _writing(output.url):
            output.publish(kinds)
    if in_pairs:
        _warn_of_cuts(target, measured, kinds)
    if failure:
        kept_pairs = f"the {done:,} pairs before it are" if done != 1 else "the pair before it is"
        raise InputError(f"{str(failure).rstrip('.')}; {kept_pairs} kept in {target.url}.") from failure
    with _writing(progress.plan.url):
        progress.finish_clip(number)
    scale = f"; full colour is {speed:.3g} px" if speed else ""
    if target.units and any(output.holds_fields for output in task.outputs) and target.options.grid:
        scale += f"; x and y are in {target.units.length}, and u and v in {target.units.speed}"
    log.info("%s: %s %s%s%s", target.clip.name, f"{total:,}", "pair" if in_pairs else "frame", "s" * (total > 1), scale)


def _scales(estimator: FlowEstimator, progress: Progress, number: int) -> Scales | None:
    """Those of a clip's pictures. A single pair sets its own."""
    task = progress.plan.tasks[number]
    options, is_drawn = task.target.options, len(task.target.starts) > 1 and any(each.coloured for each in task.outputs)
    speed = options.max_speed or (progress.state.speed if number == progress.state.clips else None)
    if speed and not options.derive:
        return Scales(speed, {})
    return scales_to_draw(estimator, task.target) if is_drawn else None


def _turns(estimator: FlowEstimator, task: Task, done: int) -> Iterator[Turn]:
    clip, size = task.target.clip, task.target.size
    one_size = not all(output.per_pair and not output.holds_fields for output in task.outputs)
    try:
        for start, turn in zip(task.target.starts[done:], turns(estimator, task.target, done), strict=True):
            if one_size and (shape := turn.frames[0].shape[:2]) != size:
                raise InputError(f"{clip.where(start)} is {show_size(shape)}, unlike the first {show_size(size)}.")
            yield turn
    except Outage as error:
        raise Outage(f"{str(error).rstrip('.')}; when that is mended, {GO_ON}.") from error
    except InputError as error:
        raise _Unreadable(str(error)) from error


@contextmanager
def _writing(url: str) -> Iterator[None]:
    """A full disk or a store's outage is told by the result's name, not a draft's."""
    try:
        yield
    except (OSError, av.FFmpegError, InputError) as error:
        cause = error.__cause__ if isinstance(error, InputError) else error
        if cause is None:
            raise
        reason = str(getattr(cause, "strerror", None) or cause).rstrip(".")
        raise InputError(f"Cannot write {url}: {reason}; when that is mended, {GO_ON}.") from error


def _warn_of_cuts(target: Target, steps: Sequence[Step], kinds: Sequence[Kind]) -> None:
    in_a_row = target.options.stride == 1 and not target.clip.double_frames
    if in_a_row and (doubt := pairing_warning(target.clip, target.starts[0], steps)):
        log.warning("%s", doubt)
    if cuts := [start for start, kind in zip(target.starts, kinds, strict=False) if kind == "cut"]:
        log.warning(
            "%d pairs span a cut, so their flow means nothing; the first starts at %s.",
            len(cuts),
            target.clip.where(cuts[0]),
        )
