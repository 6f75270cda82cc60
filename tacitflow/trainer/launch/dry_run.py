"""`--dry-run`: what a step of each stage costs, and so the whole run."""

import logging
import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from tempfile import TemporaryDirectory

import torch

from tacitflow.datasets.loading.batches import Batch
from tacitflow.trainer.jobs.job import Job
from tacitflow.trainer.labelling import Labelling, wanted_labels
from tacitflow.trainer.learner import Learner
from tacitflow.trainer.logs.overview import phase_label, show_overview, show_peaks
from tacitflow.utils.devices import peak_bytes
from tacitflow.utils.ranks import Ranks

log = logging.getLogger(__name__)


# Steps that are unlike the later ones. The first of each shape compiles, and has cuDNN try its algorithms. CUDA graphs
# are recorded in the second, and again if the optimizer's new state has moved their inputs.
WARM_UP = {"off": 1, "on": 1, "cuda_graphs": 3}


def dry_run(job: Job, ranks: Ranks) -> None:
    show_overview(job, ranks)
    if not job.phases:
        log.info("This run is complete, so there is no step to try.")
        return
    learner, total, seconds = Learner(job, ranks), 0.0, 0.0
    for phase in job.phases:
        learner.begin(phase)
        steps = range(max(phase.steps.start, job.start.state.step), phase.steps.stop)
        if not steps:  # only its validation is left
            continue
        batch = _first_batch(job, learner, steps[:1], ranks)
        if ranks.device.type != "cpu" or job.config.train.compile != "off":
            warm_up(learner, batch)
        ranks.gather(None)
        start = time.perf_counter()
        report, _, _ = learner.step(batch, steps[0])
        if ranks.device.type != "cpu":
            torch.accelerator.synchronize()
        seconds = max(ranks.gather(time.perf_counter() - start))
        total += seconds * len(steps)
        peaks = show_peaks(ranks.gather(peak_bytes(ranks.device)))
        log.info("%s: %.3g s a step, loss %.4f, %s", phase_label(job, phase), seconds, report.loss, peaks)
        if report.fault:
            log.warning("That step would be skipped, as %s.", report.fault)

    held = ranks.gather(learner.held_bytes())
    shares = ", ".join(f"{kind} {max(each[kind] for each in held) / 1e6:.2f} MB" for kind in held[0])
    log.info("Between steps a rank holds at most: %s.", shares)
    if minutes := job.config.train.minutes:
        log.info("Estimated length: %g minutes, which is about %d steps.", minutes, 60 * minutes / seconds)
    else:
        log.info("Estimated length: %s, without validation and waiting for data.", timedelta(seconds=round(total)))


def _first_batch(job: Job, learner: Learner, step: range, ranks: Ranks) -> Batch:
    """For a stage with pseudo-labels, each rank labels its pairs for itself, in a folder that does not last."""
    with TemporaryDirectory() as folder:
        draws, start = replace(job.draws(learner.phase), labels=folder), time.perf_counter()
        for method in learner.trainer.stage_methods.labellers:
            pairs, urls = job.train_sets[draws.phase.train_set], wanted_labels(draws, step, None)
            labelled = sum(1 for _ in Labelling(method, pairs, Ranks(ranks.device), urls).run(learner.weights()))
            share = "within" if method.label_budget and job.config.train.minutes else "on top of"
            log.info(
                "Labelling takes %.3g s a pair, %s the length below.", (time.perf_counter() - start) / labelled, share
            )
        with closing(draws.batches(step, ranks)) as batches:
            return next(batches)


def warm_up(learner: Learner, batch: Batch) -> None:
    for _ in range(WARM_UP[learner.config.train.compile]):
        learner.step(batch, batch.step)
    if learner.layout.ranks.device.type == "cuda":
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
