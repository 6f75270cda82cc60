"""`--dry-run`: what a step of each stage costs, and so the whole run."""

import logging
from datetime import timedelta
from tempfile import TemporaryDirectory

from tacitflow.trainer.jobs.job import Job
from tacitflow.trainer.launch.trials import pace_of, steps_left
from tacitflow.trainer.learner import Learner
from tacitflow.trainer.logs.overview import phase_label, show_overview, show_peaks
from tacitflow.utils.ranks import Ranks

log = logging.getLogger(__name__)


def dry_run(job: Job, ranks: Ranks) -> None:
    show_overview(job, ranks)
    if not (phases := [phase for phase in job.phases if steps_left(job, phase)]):
        log.info("This run is complete, so there is no step to try.")
        return
    learner, total = Learner(job, ranks), 0.0
    for phase in phases:
        learner.begin(phase)
        with TemporaryDirectory() as labels:
            seconds, _, peaks, report = pace_of(job, learner, labels)
        total += seconds * len(steps_left(job, phase))
        log.info("%s: %.3g s a step, loss %.4f, %s", phase_label(job, phase), seconds, report.loss, show_peaks(peaks))
        if report.fault:
            log.warning("That step would be skipped, as %s.", report.fault)

    held = ranks.gather(learner.held_bytes())
    shares = ", ".join(f"{kind} {max(each[kind] for each in held) / 1e6:.2f} MB" for kind in held[0])
    log.info("Between steps a rank holds at most: %s.", shares)
    if minutes := job.config.train.minutes:
        log.info("Estimated length: %g minutes, which is about %d steps.", minutes, 60 * minutes / seconds)
    else:
        log.info("Estimated length: %s, without validation and waiting for data.", timedelta(seconds=round(total)))
