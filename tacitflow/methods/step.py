"""One step's batch and first pass, which its methods share; and self-teaching passes on harder views of that batch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from tacitflow.augment.appearance import change_appearance
from tacitflow.augment.views import View
from tacitflow.config.schema import DataConfig
from tacitflow.config.stages import Config
from tacitflow.datasets.loading.batches import Batch
from tacitflow.losses.objective import Objective, Verdict
from tacitflow.losses.self_teaching import self_teaching_term
from tacitflow.models.network import Flows, run_network

Terms = dict[str, Tensor]  # N values each, already weighted: the loss is their sum
Distance = Callable[[Sequence[Tensor], Tensor, Tensor], Tensor]  # estimates, target, where it is known: N values


class FirstPass(NamedTuple):
    """The pass that a step begins with: a pair, the model's flow for it, and what a loss made of that flow."""

    pair: tuple[Tensor, ...]
    flows: Flows
    verdict: Verdict


class OnDevice(NamedTuple):
    """A value for `Step.share` that reaches the other ranks without the host: bytes, as many for every sample.

    Its method's `update` may be called after a skipped step too. It then gets zeros, which must change nothing.
    """

    row: Tensor


class Observer(Protocol):
    def after_pass(self, step: "Step", answer: Flows, view: View) -> None: ...


class Step:
    # Of the first pass
    flows: Flows
    visible: Tensor  # N x 1 x H x W: 1 where a pixel of frame 1 shows in frame 2
    scored: Tensor  # the pixels that count: the visible ones, or all of a sample that has too few
    views: Iterable[tuple[str, View]]  # harder views with its flow carried into them, by the names of their terms

    def __init__(
        self, model: nn.Module, objective: Objective, config: Config, batch: Batch, methods: Mapping[str, Observer]
    ) -> None:
        self.model, self.objective, self.config, self.batch, self.methods = model, objective, config, batch, methods
        self.pair: tuple[Tensor, ...] = (batch.first, batch.second)
        self.inputs: tuple[Tensor, ...] = self.pair  # what the first pass sees
        self._input_neighbours = batch.neighbours
        self.terms: Terms = {}
        self.counts: dict[str, Tensor] = {}  # N values each, for the log
        self.shared: dict[str, dict[int, Any]] = {}  # by method and slot
        self.pictures: dict[str, View] = {}  # the views that the model has been run on
        self._unnamed: list[View] = []

    @property
    def flow(self) -> Tensor:
        """The first pass's forward flow, without its gradient."""
        return self.flows.forward[0].detach()

    def change_inputs(self, change: Callable[[tuple[Tensor, ...]], Sequence[Tensor]]) -> None:
        """Change the look of the pair that the first pass sees, and in the same way that of the frames around it."""
        self.inputs = tuple(change(self.inputs))
        if self._input_neighbours:
            self._input_neighbours = self._input_neighbours.in_pairs(change)

    def begin(self, method: str, first: FirstPass) -> None:
        terms, self.visible, scored, counts = first.verdict
        self.flows, self.scored = first.flows, self.visible if scored is None else scored
        self.counts |= counts
        self.collect(method, terms)

    def collect(self, method: str, terms: Terms) -> None:
        """Add a method's terms. The views that it has taught get their names, if there is one term for each."""
        self.add(terms)
        names = terms if len(terms) == len(self._unnamed) else (f"{method}_{number}" for number in count(1))
        self.pictures |= zip(names, self._unnamed, strict=False)
        self._unnamed = []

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
        network = self.model if network is None else network
        neighbours = self._input_neighbours if pair is self.inputs else self.batch.neighbours
        if neighbours and (pair[0] is self.batch.second or pair[0] is self.inputs[1]):
            neighbours = neighbours.swapped()
        return run_network(network, self.config.model, pair, self.batch.segments, both_ways, neighbours)

    def view(self, flow: Tensor, visible: Tensor, purpose: str = "appearance") -> View:
        return teacher_view(self.batch, self.config.data, flow, visible, purpose)

    def teach(self, view: View, distance: Distance = self_teaching_term, observed: bool = True) -> Tensor:
        """Run the model on a view, and give its distance from the teacher's flow there: N values."""
        return self.distance(self.answer(view, observed), view, distance)

    def answer(self, view: View, observed: bool = True) -> Flows:
        """The model's flow on a view; in both directions, if the view's flow has four channels.

        If it is `observed`, the methods' `after_pass` sees the forward direction.
        """
        self._unnamed.append(view)
        both_ways = view.flow.shape[1] == 4
        answer = run_network(self.model, self.config.model, view[:2], view.segments, both_ways, view.neighbours)
        if observed:
            self.observe(answer, view._replace(flow=view.flow[:, :2], visible=view.visible[:, :1]))
        return answer

    def observe(self, answer: Flows, view: View) -> None:
        for method in self.methods.values():
            method.after_pass(self, answer, view)

    def distance(self, answer: Flows, view: View, distance: Distance) -> Tensor:
        """N values. A view of both directions may have a visibility for each, and they are averaged."""
        if view.flow.shape[1] == 2:
            return self.by_sample(distance(answer.forward, view.flow, view.visible))
        estimates = [torch.cat(both) for both in zip(answer.forward, answer.backward, strict=True)]
        target, known = (torch.cat(each.chunk(2, dim=1)) for each in (view.flow, view.visible.expand(-1, 2, -1, -1)))
        return self.by_sample(distance(estimates, target, known).view(2, -1).mean(0))

    def by_sample(self, values: Tensor) -> Tensor:
        """A view may hold several pairs for each sample, one sample after the other. This gives each sample's mean."""
        return values.view(len(self.batch.slots), -1).mean(1)


def changed_appearance(pair: tuple[Tensor, ...], batch: Batch, data: DataConfig, purpose: str) -> tuple[Tensor, ...]:
    """The pair in other colours and sharpness. The same purpose gives the same change throughout a step."""
    if not data.run_at:
        return pair
    return change_appearance(torch.stack(pair, dim=1), data.at_cfg, batch.randomness(purpose)).unbind(1)


def teacher_view(batch: Batch, data: DataConfig, flow: Tensor, visible: Tensor, purpose: str = "appearance") -> View:
    """The batch in a changed appearance, with a teacher's flow. Harder views are made from this one."""
    change = partial(changed_appearance, batch=batch, data=data, purpose=purpose)
    first, second = change((batch.first, batch.second))
    neighbours = None if batch.neighbours is None else batch.neighbours.in_pairs(change)
    return View(first, second, flow.detach(), visible, batch.segments, neighbours)
