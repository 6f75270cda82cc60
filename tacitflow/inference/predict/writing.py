"""One clip's results, from their drafts to their places."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import av
import numpy as np

from tacitflow.footage.continuity import Kind, Step, classify, glimpses, measure_glimpses, pairing_warning
from tacitflow.inference.motion.pairs import Motion
from tacitflow.inference.predict.outputs import Scales
from tacitflow.inference.predict.progress import Progress
from tacitflow.inference.predict.records import Records
from tacitflow.inference.predict.results import result_of
from tacitflow.utils.errors import InputError

log = logging.getLogger(__name__)

GO_ON = "run the same command with --resume to go on"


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
        self.steps = Records(drafts / "steps", (len(Step._fields),), "<f8")
        for place, output in enumerate(self.task.outputs):
            with _writing(output.url):
                self.kept[place] = output.open(drafts, self.finished)
        self.done, self.is_open = min(*self.kept, self.steps.count()), True

    def write(self, frames: Sequence[np.ndarray], motion: Motion[np.ndarray] | None) -> None:
        """The next pair. It has no motion if every output has kept it."""
        if motion:
            result = result_of(self.target, self.done, frames[0], motion, self.scales)
            for output, count in zip(self.task.outputs, self.kept, strict=True):
                if count <= self.done:
                    with _writing(self.target.url if output.per_pair else output.url):
                        output.write(result)
        step = measure_glimpses(*map(glimpses, frames)) if self.in_pairs else Step(0, 0)
        with _writing(self.progress.plan.url):
            self.steps.write(self.done, np.array(step))
            self.progress.advance(self.number, self.done + 1, self.scales.speed if self.scales else None)
        self.done += 1

    def publish(self) -> None:
        """The pairs so far."""
        steps = [Step(*step) for step in self.steps.read(self.done)] if self.done else []
        kinds: list[Kind] = ["motion"] * self.done
        if self.in_pairs:
            kinds = classify(steps, self.target.options.stride, self.target.clip.double_frames)
        for output in self.task.outputs if self.done else ():
            with _writing(output.url):
                output.publish(kinds)
        if self.in_pairs:
            self._warn_of_cuts(steps, kinds)

    def finish(self) -> None:
        with _writing(self.progress.plan.url):
            self.progress.finish_clip(self.number)
        target, noun = self.target, ("pair" if self.in_pairs else "frame") + "s" * (self.total > 1)
        scale = f"; full colour is {self.scales.speed:.3g} px" if self.scales else ""
        if target.units and any(output.holds_fields for output in self.task.outputs) and target.options.grid:
            scale += f"; x and y are in {target.units.length}, and u and v in {target.units.speed}"
        log.info("%s: %s %s%s", target.clip.name, f"{self.total:,}", noun, scale)

    def _warn_of_cuts(self, steps: Sequence[Step], kinds: Sequence[Kind]) -> None:
        clip, starts = self.target.clip, self.target.starts
        in_a_row = self.target.options.stride == 1 and not clip.double_frames
        if in_a_row and (doubt := pairing_warning(clip, starts[0], steps)):
            log.warning("%s", doubt)
        if cuts := [start for start, kind in zip(starts, kinds, strict=False) if kind == "cut"]:
            log.warning(
                "%d pairs span a cut, so their flow means nothing; the first starts at %s.",
                len(cuts),
                clip.where(cuts[0]),
            )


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
