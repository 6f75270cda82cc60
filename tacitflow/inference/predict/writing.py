"""One clip's results, from their drafts to their places."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import mode
from typing import get_args

import numpy as np

from tacitflow.footage.continuity import (
    REPEAT,
    SMALLEST_CUT,
    Step,
    classify,
    glimpses,
    measure_glimpses,
    pairing_warning,
)
from tacitflow.inference.motion.pairs import Motion
from tacitflow.inference.motion.validity import Lack, valid_pixels
from tacitflow.inference.predict.outputs import Note, Scales
from tacitflow.inference.predict.progress import Progress
from tacitflow.inference.predict.records import Records
from tacitflow.inference.predict.results import result_of
from tacitflow.utils.errors import InputError

log = logging.getLogger(__name__)

GO_ON = "run the same command with --resume to go on"
LACKS = (None, *get_args(Lack))


class ClipWriter:
    def __init__(self, progress: Progress, number: int) -> None:
        self.progress, self.number, self.task = progress, number, progress.plan.tasks[number]
        self.target, self.total = self.task.target, len(self.task.target.starts)
        self.finished, self.in_pairs = progress.finished_pairs(number), self.target.options.reference is None
        self.kept = [0] * len(self.task.outputs)  # the pairs that each output has from an earlier run
        self.done, self.is_open = 0, False

        options = self.target.options
        speed = options.max_speed or (progress.state.speed if number == progress.state.clips else None)
        self.scales = Scales(speed, {}) if speed and not options.derive else None  # a single pair sets its own
        self.needs_scales = not self.scales and self.total > 1 and any(each.coloured for each in self.task.outputs)

    def open(self) -> None:
        with _writing(self.progress.plan.url):
            drafts = self.progress.drafts(self.number)
        self.steps = Records(drafts / "steps", (1 + len(Step._fields),), "<f8")  # after the place among `LACKS`
        for place, output in enumerate(self.task.outputs):
            with _writing(output.url):
                self.kept[place] = output.open(drafts, self.finished)
        self.done, self.is_open = min(*self.kept, self.steps.count()), True

    def write(self, frames: tuple[np.ndarray, np.ndarray], motion: Motion[np.ndarray] | None) -> None:
        """The next pair. It has no motion if every output has kept it."""
        step, lack = measure_glimpses(*map(glimpses, frames)) if self.in_pairs else Step(0, 0), None
        if motion:
            if motion.valid is None and step.misfit > SMALLEST_CUT:  # no format needs it, but this may be a cut
                motion = motion._replace(valid=valid_pixels(*frames, motion.flow))
            result = result_of(self.target, self.done, frames, motion, self.scales)
            for output, count in zip(self.task.outputs, self.kept, strict=True):
                if count <= self.done:
                    with _writing(self.target.url if output.per_pair else output.url):
                        output.write(result)
            lack = result.lack
        with _writing(self.progress.plan.url):
            self.steps.write(self.done, np.array([LACKS.index(lack), *step]))
            self.progress.advance(self.number, self.done + 1, self.scales.speed if self.scales else None)
        self.done += 1

    def publish(self) -> None:
        """The pairs so far."""
        if not self.done:
            return
        records = list(self.steps.read(self.done))
        steps = [Step(*record[1:]) for record in records]
        kinds = classify(steps, self.target.options.stride, self.target.clip.double_frames)
        notes: list[Note] = [
            LACKS[int(record[0])] or ("repeat" if self.in_pairs and kind == "repeat" else "")
            for record, kind in zip(records, kinds, strict=True)
        ]
        for output in self.task.outputs:
            with _writing(output.url):
                output.publish(notes)
        if self.in_pairs:
            self._warn(steps, notes)

    def finish(self) -> None:
        with _writing(self.progress.plan.url):
            self.progress.finish_clip(self.number)
        target, noun = self.target, ("pair" if self.in_pairs else "frame") + "s" * (self.total > 1)
        scale = f"; full colour is {self.scales.speed:.3g} px" if self.scales else ""
        if target.units and any(output.holds_fields for output in self.task.outputs) and target.options.grid:
            scale += f"; x and y are in {target.units.length}, and u and v in {target.units.speed}"
        log.info("%s: %s %s%s", target.clip.name, f"{self.total:,}", noun, scale)

    def _warn(self, steps: Sequence[Step], notes: Sequence[Note]) -> None:
        clip, starts, stride = self.target.clip, self.target.starts, self.target.options.stride
        if stride == 1 and not clip.double_frames and (doubt := pairing_warning(clip, starts[0], steps)):
            log.warning("%s", doubt)
        told: dict[Note, str] = {"cut": "span a cut, so their flow means nothing"}
        if any(output.measured for output in self.task.outputs):
            told["no texture"] = "have a frame with no texture to follow, so they have no figures"
            told["repeat"] = "repeat a frame, so they stand still and the speeds fluctuate"
            if not clip.double_frames and (period := _period(steps)):
                told["repeat"] += f", which --stride {period * stride} avoids"
        for note, text in told.items():
            if note in notes:
                first = clip.where(starts[notes.index(note)])
                log.warning("%d pairs %s; the first starts at %s.", notes.count(note), text, first)


def _period(steps: Sequence[Step]) -> int | None:
    """After how many pairs the repeats begin again, if they do so through most of the clip."""
    changes = np.array([step.change for step in steps])
    still = changes <= REPEAT * np.quantile(changes, 0.95, method="higher")
    beginnings = np.flatnonzero(np.diff(still.astype(int), prepend=0) == 1)
    period = int(mode(np.diff(beginnings))) if len(beginnings) > 1 else 0
    return period if 2 * period * len(beginnings) > len(steps) else None


@contextmanager
def _writing(url: str) -> Iterator[None]:
    """A full disk or a store's outage is told by the result's name, not a draft's."""
    try:
        yield
    except (OSError, InputError) as error:
        cause = error.__cause__ if isinstance(error, InputError) else error
        if cause is None:
            raise
        reason = str(getattr(cause, "strerror", None) or cause).rstrip(".")
        raise InputError(f"Cannot write {url}: {reason}; when that is mended, {GO_ON}.") from error
