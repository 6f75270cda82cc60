"""Noticing a run that is going wrong: bad steps, unreadable frames, everything marked occluded."""

import logging

from tacitflow.config.schema import TrainConfig
from tacitflow.datasets.loading.batches import MAX_TRIES
from tacitflow.trainer.report import OVERFLOW, StepReport
from tacitflow.trainer.run.checkpoints import RunState
from tacitflow.utils.errors import CommandError, InputError, TrainingStopped
from tacitflow.utils.ranks import Ranks

log = logging.getLogger(__name__)

LOW_VISIBILITY = 0.25
RECOVERED_VISIBILITY = 0.5


class Watch:
    """Every rank sees the same reports, so all of them stop at the same step."""

    def __init__(self, ranks: Ranks, untrained_debug: bool) -> None:
        self.ranks, self.untrained_debug = ranks, untrained_debug
        self.visibility_is_low = False
        self.named: set[str] = set()

    def check(self, report: StepReport, state: RunState, train: TrainConfig) -> CommandError | None:
        """Why the run must stop, if it must."""
        if report.fault is None:
            self._visibility(report.visibility, report.step)
        return self._unreadable(report, state, train) or self._bad_steps(report, state, train)

    def _unreadable(self, report: StepReport, state: RunState, train: TrainConfig) -> CommandError | None:
        skipped = report.skipped_pairs(self.ranks)
        state.pairs_skipped += len(skipped)
        state.pairs_tried += len(skipped) + train.batch_size
        for why in sorted(set(skipped) - self.named):
            log.warning("Skipped a pair: %s", why)
            self.named.add(why)
        too_many = state.pairs_skipped >= MAX_TRIES and state.pairs_skipped > train.max_unreadable * state.pairs_tried
        if skipped and too_many:
            return InputError(
                f"Stopped at step {report.step}, as {state.pairs_skipped} of {state.pairs_tried} pairs were unreadable "
                f"(over train.max_unreadable); the last: {skipped[-1]}"
            )
        return None

    def _bad_steps(self, report: StepReport, state: RunState, train: TrainConfig) -> CommandError | None:
        if report.fault == OVERFLOW:
            log.info("Skipped step %d, and halved the loss scale: %s.", report.step, report.fault)
            return None
        state.bad_steps = state.bad_steps + 1 if report.fault else 0
        if report.fault:
            log.warning("Skipped step %d: %s.", report.step, report.fault)
        if state.bad_steps >= min(train.max_bad_steps, train.epoch_num * train.epoch_size):
            return TrainingStopped(
                f"Stopped at step {report.step}, after {state.bad_steps} steps in a row in which {report.fault}; "
                "the last good checkpoint stands, so try --resume with a lower rate."
            )
        return None

    def _visibility(self, visibility: float, step: int) -> None:
        has_fallen = visibility < LOW_VISIBILITY and not self.visibility_is_low
        if has_fallen and self.untrained_debug:
            log.info(
                "Low visibility is expected under --DEBUG. After %d steps the network still gives much the same flow "
                "in both directions, which fails the forward-backward check; loss.min_visibility keeps the loss going.",
                step - 1,
            )
        elif has_fallen:
            log.warning(
                "Step %d: only %.0f%% of the pixels count as visible, so the loss says little. If this lasts, "
                "keep loss.occ_from_back on for longer, and see that loss.min_visibility is set.",
                step,
                100 * visibility,
            )
        self.visibility_is_low = visibility < (RECOVERED_VISIBILITY if self.visibility_is_low else LOW_VISIBILITY)
