"""One optimizer step, taken or skipped by all ranks together."""

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from tacitflow.datasets.loading.batches import Batch
from tacitflow.methods.step import OnDevice
from tacitflow.ops.reference import reference_ops
from tacitflow.trainer.parallel.layout import Layout
from tacitflow.trainer.staged import Outcome, StagedTrainer
from tacitflow.utils.allocator import keep_freed_memory, return_freed_memory
from tacitflow.utils.randomness import keyed_rng

BAD_GRADIENT = "the gradient is not finite"
FIRST_SCALE, LARGEST_SCALE = 2.0**16, 2.0**32  # of the loss, in fp16
SCALE_DOUBLES = 2000  # steps
PIXELS_A_THREAD = 25_000
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


@dataclass(frozen=True)
class StepReport:
    """Means over the global batch, the same on every rank."""

    terms: dict[str, float]
    visibility: float
    grad_norm: float  # before clipping
    skipped_pairs: list[str]  # why each was unreadable
    fault: str | None  # why the step was not taken
    counts: dict[str, float]
    shared: dict[str, list[Any]]  # by method, in the order of the slots

    @property
    def loss(self) -> float:
        return sum(self.terms.values())


class _AllPasses(nn.Module):
    """DDP expects one forward pass a step, so it is shown all of a step's passes as one."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        # A stage may leave parameters unused, so DDP must look for them; it warns if it finds none.
        self.never_used = nn.Parameter(torch.zeros(1, device=next(model.parameters()).device))

    def forward(self, trainer: StagedTrainer, batch: Batch) -> Outcome:
        return trainer.losses(batch)


class Stepper:
    def __init__(self, layout: Layout, loss_scale: float | None = None) -> None:
        self.layout, self.ranks, self.loss_scale = layout, layout.ranks, loss_scale
        self.passes: nn.Module = _AllPasses(layout.model)
        if self.ranks.data_count > 1 and not layout.sharded:
            # With channels last, a 1 x 1 kernel's gradient has other strides, but the same order in memory.
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
            self.passes = DistributedDataParallel(
                self.passes,
                process_group=layout.data_group,
                bucket_cap_mb=layout.config.bucket_mb,
                find_unused_parameters=True,
            )

    def step(
        self, trainer: StagedTrainer, optimizer: torch.optim.Optimizer, batch: Batch
    ) -> tuple[StepReport, Outcome]:
        """The outcome is that of the batch's first part."""
        train = trainer.config.train
        if batch.first.is_cpu and not train.plain_ops:
            (return_freed_memory if train.activation_checkpointing else keep_freed_memory)()
        scale = (self.loss_scale or FIRST_SCALE) if train.precision == "fp16" else 1.0
        report, outcome = self._gradient(trainer, optimizer, batch, scale)
        while report.fault == BAD_GRADIENT and scale > 1:  # an overflow costs a second try, not the step
            scale /= 2
            report, outcome = self._gradient(trainer, optimizer, batch, scale)
        if report.fault is None:
            optimizer.step()
            if train.precision == "fp16":
                self.loss_scale = scale if (batch.step + 1) % SCALE_DOUBLES else min(2 * scale, LARGEST_SCALE)
        return report, outcome

    def _gradient(
        self, trainer: StagedTrainer, optimizer: torch.optim.Optimizer, batch: Batch, scale: float
    ) -> tuple[StepReport, Outcome]:
        train, figures = trainer.config.train, []
        shared: list[Mapping[str, Mapping[int, Any]]] = []
        optimizer.zero_grad()
        if train.compile == "cuda_graphs":
            torch.compiler.cudagraph_mark_step_begin()
        parts = batch.parts(train.accumulate or self._natural_parts(batch, train.plain_ops))
        for part in parts:
            # Nothing of ours draws from torch's own generator, but a plug-in's dropout should resume exactly too.
            torch.manual_seed(int(keyed_rng(batch.seed, "torch", batch.step, part.slots[0]).integers(2**63)))
            waits = part is not parts[-1] and isinstance(self.passes, DistributedDataParallel)
            with reference_ops(train.plain_ops), self.passes.no_sync() if waits else nullcontext():  # type: ignore[operator]
                outcome = self.passes(trainer, part)
                terms = torch.stack([term.mean() for term in outcome.terms.values()])
                (terms.sum() * (scale / len(parts))).backward()
            shared.append(dict(outcome.shared))
            counts = [count.mean()[None] for count in outcome.counts.values()]
            figures.append(torch.cat([terms.detach(), *counts, _signs_of_health(outcome, len(batch.skipped))]))
            if part is parts[0]:
                shown = outcome
        grad_norm = self.layout.clip_gradients(train.max_grad_norm, scale)
        report = self._report(outcome, torch.stack(figures).mean(0), grad_norm, batch)
        return replace(report, shared=self._gathered(shared) if any(shared) else {}), shown

    def _gathered(self, parts: list[Mapping[str, Mapping[int, Any]]]) -> dict[str, list[Any]]:
        """What the methods have shared in this rank's parts of the batch, and in those of the other ranks."""
        own: dict[str, dict[int, Any]] = defaultdict(dict)
        for name, values in (item for part in parts for item in part.items()):
            own[name] |= values
        gathered: dict[str, list[Any]] = {}
        for name in [name for name, values in own.items() if all(type(each) is OnDevice for each in values.values())]:
            rows = self.ranks.gather_slots(torch.stack([each.row for each in own.pop(name).values()]))
            gathered[name] = [OnDevice(row) for row in rows]
        by_slot: dict[str, dict[int, Any]] = defaultdict(dict)
        for name, values in (item for each in (self.ranks.gather(own) if own else ()) for item in each.items()):
            by_slot[name] |= values
        return gathered | {name: [values[slot] for slot in sorted(values)] for name, values in by_slot.items()}

    def _natural_parts(self, batch: Batch, plain: bool) -> int:
        """One large pair keeps a CPU's cores busy, so more at a time would only take more memory."""
        large = batch.first.shape[2:].numel() >= PIXELS_A_THREAD * max(torch.get_num_threads(), 4)
        coupled = any(isinstance(layer, BATCH_NORMS) for layer in self.layout.model.modules())
        talks = self.layout.divides  # in every pass
        return len(batch.slots) if batch.first.is_cpu and large and not (plain or coupled or talks) else 1

    def _report(self, outcome: Outcome, figures: Tensor, grad_norm: float, batch: Batch) -> StepReport:
        *means, visibility, any_runaway, any_nan, any_skipped = (self.ranks.sum(figures) / self.ranks.count).tolist()
        named = dict(zip(outcome.terms, means, strict=False))
        counts = dict(zip(outcome.counts, means[len(named) :], strict=True))
        reasons = self.ranks.gather(batch.skipped)[:: self.ranks.tensor] if any_skipped else []

        fault = None
        if any_runaway:
            fault = "the flow has grown larger than the frame"
        elif broken := [name for name, value in named.items() if not math.isfinite(value)]:
            fault = f"the loss is not finite ({', '.join(broken)})"
        elif any_nan:
            fault = "the flow is not finite"
        elif not math.isfinite(grad_norm):
            fault = BAD_GRADIENT
        return StepReport(named, visibility, grad_norm, [why for part in reasons for why in part], fault, counts, {})


def _signs_of_health(outcome: Outcome, skipped: int) -> Tensor:
    """The visible share, whether any flow has run away, whether any is NaN, and the count of unreadable pairs."""
    flow = outcome.flow.detach()
    speeds = flow.abs().mean(dim=(2, 3))
    faults = (speeds > max(flow.shape[-2:])).any().float(), speeds.isnan().any().float()
    return torch.stack([outcome.visible.detach().float().mean(), *faults, flow.new_tensor(skipped)])
