"""What the user sees of a run as it goes, in the terminal and in TensorBoard."""

import errno
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import NamedTuple

from tacitflow.config.stages import Phase, plan_phases
from tacitflow.datasets.loading.batches import Batch
from tacitflow.datasets.sets import PairSet
from tacitflow.formats.frames import encode_picture, to_array
from tacitflow.inference.estimator import Estimate, load
from tacitflow.inference.evaluate import Scores, on_pair, read_example
from tacitflow.inference.pictures import Pictures, contact_sheet, example_pictures, pair_pictures
from tacitflow.storage.uploads import open_uploads
from tacitflow.trainer.jobs.job import Job
from tacitflow.trainer.logs.overview import phase_label, show_overview, show_peaks
from tacitflow.trainer.logs.records import Records, open_records
from tacitflow.trainer.report import StepReport
from tacitflow.trainer.run.checkpoints import Checkpoint, RunState
from tacitflow.trainer.run.folder import PREVIEW
from tacitflow.trainer.run.saving import Saver
from tacitflow.trainer.staged import Outcome
from tacitflow.utils.console import Meter
from tacitflow.utils.errors import InputError, TrainingStopped
from tacitflow.utils.ranks import Ranks

log = logging.getLogger(__name__)

PREVIEW_PAIRS = 3
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Progress(NamedTuple):
    """Where a step stands in its run."""

    rate: float  # the optimizer's
    wait: float  # seconds, for the data
    seconds: float  # of train.minutes that are spent
    logs: bool  # whether its figures are recorded
    shows: bool  # and whether its pictures are


class Reporter:
    def __init__(self, job: Job, ranks: Ranks, records: Records, meter: Meter) -> None:
        self.job, self.ranks, self.records, self.meter = job, ranks, records, meter
        self.waits: list[float] = []
        self.last_score = float("nan")
        self.saver = Saver(records.uploads, (phase.steps.start for phase in plan_phases(job.config)[1:]))
        self.started = time.monotonic()

    def begin(self, phase: Phase) -> None:
        self.meter.relabel(phase_label(self.job, phase))
        log.info("Starting %s.", phase_label(self.job, phase))

    def step(self, phase: Phase, batch: Batch, outcome: Outcome, report: StepReport, progress: Progress) -> None:
        step, train = batch.step + 1, phase.config.train
        self.meter.advance(progress.seconds)
        self.waits.append(progress.wait)
        if progress.logs:
            values = {"loss": report.loss} | {f"loss/{name}": value for name, value in report.terms.items()}
            values |= {"grad_norm": report.grad_norm, "lr": progress.rate, "visibility": report.visibility}
            values |= {f"count/{name}": value for name, value in report.counts.items()}
            self.records.metrics(step, values)
            speed = {"speed/data_wait": sum(self.waits) / len(self.waits), "speed/steps_per_second": self.meter.rate}
            self.records.curves(step, speed)
            self.waits.clear()
            figures = f"loss {report.loss:.4f}, visible {report.visibility:.0%}, lr {progress.rate:.2g}"
            count = str(step) if train.minutes else f"{step}/{self.meter.total}"
            log.info("step %s: %s, %s", count, figures, self.meter.pace())
        if progress.shows:
            sample = (to_array(part[0]) for part in (batch.first, batch.second, outcome.flow, outcome.visible))
            self.records.pictures(step, "train", pair_pictures(*sample))

    def validation(self, step: int, sets: Sequence[PairSet], scores: Sequence[Scores], estimate: Estimate) -> None:
        values: dict[str, float] = {}
        for each, score in zip(sets, scores, strict=True):
            log.info("validation at step %d on %s: %s", step, each.name, score.summary())
            if score.unreadable:
                log.warning(
                    "Left %d unreadable pairs out of %s: %s", len(score.unreadable), each.name, score.unreadable[0]
                )
            values |= {f"val/{each.name}/{name}": value for name, value in score.metrics.items()}
            for pictures in _pictures(estimate, each, 1):
                self.records.pictures(step, f"val/{each.name}", pictures)
        self.records.metrics(step, values)
        self.last_score = scores[0].criterion

    def save(self, checkpoint: Checkpoint, recent: int) -> None:
        self.records.upload()  # so that no checkpoint is ahead of the records
        self.saver.save(checkpoint, recent)

    def finish(self, state: RunState, peaks: Sequence[int]) -> None:
        folder, scored, uploads = self.job.folder, self.job.validation[0], self.records.uploads
        steps, seconds = state.step - self.job.start.state.step, time.monotonic() - self.started
        speed = f"{steps / seconds:.3g} steps/s, {steps * self.job.config.train.batch_size / seconds:.3g} pairs/s"
        log.info("Took %s for %d steps: %s; %s", timedelta(seconds=round(seconds)), steps, speed, show_peaks(peaks))
        if state.pairs_skipped:
            log.warning("Skipped %d unreadable pairs of the %d tried.", state.pairs_skipped, state.pairs_tried)
        figures = [] if state.first_score is None else [f"{state.first_score:.4g} before"]
        figures.append(f"{self.last_score:.4g} after")
        if state.best_score is not None:
            figures.append(f"best {state.best_score:.4g} at step {state.best_step}")
        measure = "EPE" if scored.labelled else "Teacher gap" if self.job.judge else "Misfit"
        log.info("%s on %s: %s", measure, scored.name, ", ".join(figures))
        if state.best_step == 0:
            log.warning("Training did not improve on the starting weights, so best.safetensors holds those.")
        if uploads.wait() and (rows := _pictures(load(folder.url, device=self.ranks.device), scored, PREVIEW_PAIRS)):
            uploads.send({PREVIEW: encode_picture(".png", contact_sheet(rows))})
            log.info("Picture: %s", folder.path(PREVIEW))


def _pictures(estimate: Estimate, pair_set: PairSet, count: int) -> list[Pictures]:
    rows = []
    for pair in pair_set.spread(count).pairs:
        with suppress(InputError):  # validation has named it
            example = read_example(pair, pair_set.labelled)
            rows.append(example_pictures(on_pair(estimate, pair_set, pair, example[:2]), example))
    return rows


@contextmanager
def open_reporter(job: Job, ranks: Ranks) -> Iterator[Reporter]:
    state, train = job.start.state, job.config.train
    try:
        with (
            open_uploads(job.folder.url, train.store_timeout) as uploads,
            open_records(job.folder, uploads, state.step, validated=not state.validation_due) as records,
            Meter("training", "steps", job.config.total_steps, state.step, seconds=60 * (train.minutes or 0)) as meter,
        ):
            show_overview(job, ranks)
            yield Reporter(job, ranks, records, meter)
    except (OSError, InputError) as error:
        cause = error.__cause__ or error
        if not (isinstance(cause, OSError) and cause.errno in NO_ROOM):
            raise
        raise TrainingStopped(
            f"There is no room to write in {job.folder.url} ({cause.strerror}); the last checkpoint stands. "
            + job.how_to_go_on
        ) from None
