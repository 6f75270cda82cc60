"""The loop over clips and pairs, which can be broken off at any moment and taken up again.

The pairs of all the clips form one stream. While the network works on a pair, another thread writes the pair before it
and reads the pair after it.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from tacitflow.formats.frames import show_size
from tacitflow.inference.estimator import FlowEstimator
from tacitflow.inference.predict.processes import Processes, Start, computing
from tacitflow.inference.predict.progress import Progress
from tacitflow.inference.predict.results import Turn, samples, scales_to_draw, turns
from tacitflow.inference.predict.writing import GO_ON, ClipWriter
from tacitflow.storage import Outage
from tacitflow.utils.background import Background
from tacitflow.utils.console import Meter
from tacitflow.utils.errors import CommandError, InputError, Interrupted
from tacitflow.utils.signals import StopRequest, stop_requests
from tacitflow.utils.workers import WorkerDied

log = logging.getLogger(__name__)


class _Unreadable(InputError):
    """A frame in the middle of a clip."""


def predict(
    estimator: FlowEstimator,
    progress: Progress,
    announce: Callable[[], None] = lambda: None,
    processes: Processes | None = None,
) -> None:
    """All of a plan that is not finished. `announce` is called once, when nothing is left to refuse."""
    numbers, announce = range(len(progress.plan.tasks)), cache(announce)
    try:
        with progress, stop_requests() as stop:
            left = [ClipWriter(progress, number) for number in numbers if not progress.is_finished(number)]
            for clip in left:
                if clip.finished:  # what it has kept decides which pairs are read
                    clip.open()
                    announce()
            with (
                computing(estimator, processes, sum(clip.total - clip.done for clip in left)) as (start, ahead),
                Background(threaded=all(clip.in_pairs for clip in left)) as files,  # a follower reads by itself
            ):
                stream = files.ahead(_stream(start, left), ahead)
                for clip in left:
                    _predict_clip(clip, partial(_next_part, stream, stop, clip, files), files, announce)
            progress.finish()
    except KeyboardInterrupt:
        raise Interrupted(f"Interrupted; {GO_ON}.") from None
    except WorkerDied as error:
        raise CommandError(f"A process of --nproc {error}; {GO_ON}, with fewer if memory ran out.") from None
    if not left:
        announce()
        log.info("The results are finished already.")


def _predict_clip(
    clip: ClipWriter, next_part: Callable[[], Iterator[Turn]], files: Background, announce: Callable[[], None]
) -> None:
    """A model that cannot do what is asked fails on the first pair, before anything is written."""

    def begin() -> None:
        if not clip.is_open:
            files.wait()
            clip.open()
            announce()

    name, failure = clip.target.clip.name, None
    if clip.progress.begun or not clip.in_pairs:
        begin()
    if kept := min(clip.kept):
        log.info("%s: going on after %s of %s pairs", name, f"{kept:,}", f"{clip.total:,}")
    if clip.needs_scales:
        clip.scales = scales_to_draw(clip.target, (turn.motion() for turn in next_part() if turn.motion))
    try:
        with Meter(name, "pairs", clip.total, clip.done) as meter:
            for turn in next_part():
                motion = turn.motion() if turn.motion else None
                begin()
                files.behind(partial(clip.write, turn.frames, motion))
                meter.advance_aloud()
    except _Unreadable as error:
        if not clip.is_open:
            raise
        failure = error
    files.wait()
    clip.publish()
    if failure:
        kept_pairs = f"the {clip.done:,} pairs before it are" if clip.done != 1 else "the pair before it is"
        raise InputError(f"{str(failure).rstrip('.')}; {kept_pairs} kept in {clip.target.url}.") from failure
    clip.finish()


def _next_part(stream: Iterator[Turn | None], stop: StopRequest, clip: ClipWriter, files: Background) -> Iterator[Turn]:
    while turn := next(stream):
        if stop.number:
            files.wait()
            where = f"{clip.done:,} of the {clip.total:,} pairs of {clip.target.clip.name}"
            raise Interrupted(f"Stopped after {where}; {GO_ON}.", stop.number)
        yield turn


def _stream(start: Start, clips: Sequence[ClipWriter]) -> Iterator[Turn | None]:
    """Of each clip, the pairs that set the scales of its pictures, and then those that are left. None ends a part."""
    for clip in clips:
        if clip.needs_scales:
            yield from samples(start, clip.target)
            yield None
        yield from _checked_turns(start, clip)
        yield None


def _checked_turns(start: Start, clip: ClipWriter) -> Iterator[Turn]:
    target, size = clip.target, clip.target.size
    one_size = not all(output.per_pair and not output.holds_fields for output in clip.task.outputs)
    try:
        for place, turn in zip(
            target.starts[clip.done :], turns(start, target, clip.done, min(clip.kept)), strict=True
        ):
            if one_size and (shape := turn.frames[0].shape[:2]) != size:
                raise InputError(
                    f"{target.clip.where(place)} is {show_size(shape)}, unlike the first {show_size(size)}."
                )
            yield turn
    except Outage as error:
        raise Outage(f"{str(error).rstrip('.')}; when that is mended, {GO_ON}.") from error
    except InputError as error:
        raise _Unreadable(str(error)) from error
