"""What the methods of one step share, and self-teaching: a teacher's flow, a harder view and a distance."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from tacitflow.augment.appearance import change_appearance
from tacitflow.augment.views import View
from tacitflow.config.stages import Config
from tacitflow.datasets.loading.batches import Batch
from tacitflow.losses.objective import Objective
from tacitflow.losses.self_teaching import self_teaching_term
from tacitflow.models.network import Flows, run_network

Terms = dict[str, Tensor]  # N values each, already weighted: the loss is their sum
Distance = Callable[[Sequence[Tensor], Tensor, Tensor], Tensor]  # estimates, target, where it is known: N values


class OnDevice(NamedTuple):
    """A value for `Step.share` that reaches the other ranks without the host: bytes, as many for every sample.

    Its method's `update` may be called after a skipped step too. It then gets zeros, which must change nothing.
    """

    row: Tensor


class Trainer(Protocol):
    """The parts of a step that a plug-in's trainer may override."""

    config: Config
    objective: Objective

    def estimate(self, pair: tuple[Tensor, ...], segments: Tensor | None, both_ways: bool = False) -> Flows: ...

    def lessons(self, batch: Batch, flow: Tensor, visible: Tensor) -> Iterator[tuple[str, View]]: ...


class Observer(Protocol):
    def after_pass(self, step: "Step", answer: Flows, view: View) -> None: ...


class Step:
    # The first method to give its terms makes the first pass, and sets these for the others.
    flows: Flows
    visible: Tensor  # N x 1 x H x W: 1 where a pixel of frame 1 shows in frame 2
    scored: Tensor  # the pixels that count: the visible ones, or all of a sample that has too few

    def __init__(self, trainer: Trainer, batch: Batch, methods: Mapping[str, Observer]) -> None:
        self.trainer, self.batch, self.methods = trainer, batch, methods
        self.pair: tuple[Tensor, ...] = (batch.first, batch.second)
        self.inputs: tuple[Tensor, ...] = self.pair  # what the first pass sees
        self.compared: tuple[Tensor, ...] = self.pair  # what its loss sees
        self.terms: Terms = {}
        self.counts: dict[str, Tensor] = {}  # N values each, for the log
        self.shared: dict[str, dict[int, Any]] = {}  # by method and slot
        self.taught: list[View] = []  # by the method whose turn it is

    @property
    def flow(self) -> Tensor:
        """The first pass's forward flow, without its gradient."""
        return self.flows.forward[0].detach()

    def add(self, terms: Terms) -> None:
        """Terms of one name are summed."""
        for name, term in terms.items():
            if term.shape != (len(self.batch.slots),):  # any other shape would depend on how the batch is split
                raise ValueError(f"The term {name} must have one value a sample, but its shape is {list(term.shape)}.")
            self.terms[name] = self.terms[name] + term if name in self.terms else term

    def share(self, method: str, values: Sequence[Any]) -> None:
        """Hand one picklable value a sample to that method's `update`, on every rank."""
        if method not in self.methods:
            raise ValueError(f"step.share takes the name of a method, and '{method}' is none.")
        self.shared[method] = dict(zip(self.batch.slots, values, strict=True))

    def estimate(self, pair: tuple[Tensor, ...], both_ways: bool = False, network: nn.Module | None = None) -> Flows:
        """The flow between frames that lie on the batch's own, by the model in training or by a copy of it."""
        if network is None:
            return self.trainer.estimate(pair, self.batch.segments, both_ways=both_ways)
        return run_network(network, self.trainer.config.model.needs_segments, pair, self.batch.segments, both_ways)

    def changed_appearance(self, pair: tuple[Tensor, ...], purpose: str) -> tuple[Tensor, ...]:
        """The pair in other colours and sharpness. The same purpose gives the same change throughout a step."""
        data = self.trainer.config.data
        if not data.run_at:
            return pair
        return change_appearance(torch.stack(pair, dim=1), data.at_cfg, self.batch.randomness(purpose)).unbind(1)

    def view(self, flow: Tensor, visible: Tensor, purpose: str = "appearance") -> View:
        """The batch in a changed appearance, with a teacher's flow. Harder views are made from this one."""
        first, second = self.changed_appearance(self.pair, purpose)
        return View(first, second, flow.detach(), visible, self.batch.segments)

    def teach(self, view: View, distance: Distance = self_teaching_term, observed: bool = True) -> Tensor:
        """Run the model on a view, and give its distance from the teacher's flow there: N values.

        A view whose flow has four channels teaches both directions; its visibility may then have one for each.
        A view may hold several pairs for each sample, one sample after the other.
        If it is `observed`, the methods' `after_pass` sees it.
        """
        self.taught.append(view)
        both_ways, targets = view.flow.shape[1] == 4, view.flow.split(2, dim=1)
        known = view.visible.expand(-1, 2, -1, -1).split(1, dim=1) if both_ways else (view.visible,)
        answer = self.trainer.estimate(view[:2], view.segments, both_ways=both_ways)
        estimates = list(map(torch.cat, zip(*answer[:2], strict=True))) if both_ways else answer.forward
        errors = distance(estimates, torch.cat(targets), torch.cat(known))
        for method in self.methods.values() if observed else ():
            method.after_pass(self, answer, view._replace(flow=targets[0], visible=known[0]))
        return self.by_sample(errors.view(len(targets), -1).mean(0))

    def by_sample(self, values: Tensor) -> Tensor:
        """From one value for each pair of a view, the mean for each sample."""
        return values.view(len(self.batch.slots), -1).mean(1)
