"""Pseudo-labels, made before a stage: for the pairs that it will draw, and for validation without ground truth."""

import logging
import math
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

from tacitflow import storage
from tacitflow.config.stages import Phase
from tacitflow.datasets.loading.batches import Draws
from tacitflow.datasets.pairs import listed
from tacitflow.datasets.sets import PairSet
from tacitflow.formats.flow_files import write_flow
from tacitflow.methods.method import LabelBudget, Method, PairFlows
from tacitflow.methods.selection import StageMethods
from tacitflow.models.weights import Weights, read_weights
from tacitflow.trainer.jobs.job import Job
from tacitflow.trainer.run.folder import FIRST, LABELS
from tacitflow.utils.console import Meter
from tacitflow.utils.errors import InputError
from tacitflow.utils.randomness import keyed_rng
from tacitflow.utils.ranks import Ranks

log = logging.getLogger(__name__)

LAPS = 4  # a stage that draws so many times the set's size has all of it labelled
MOST_LABELS = 100_000  # on a budget; a generated set may be endless
VALIDATION_BATCH = 4  # the unit of train.valid_size
VALIDATION_SHARE = 0.1  # of train.minutes, at most, for labelling the validation set


class Labels:
    """What a run's stages train and validate on, once it is labelled. Every rank makes the same calls."""

    def __init__(self, job: Job, ranks: Ranks, between_pairs: Callable[[], None]) -> None:
        self.job, self.ranks, self.between_pairs = job, ranks, between_pairs
        self.minutes = job.config.train.minutes
        self._validation: dict[int, list[PairSet]] = {}  # by the most pairs that a set may have

    def draws(self, phase: Phase, step: int, weights: Callable[[], Weights]) -> Draws:
        """The stage's samples from that step on. If a method wants labels, it makes them from these weights."""
        draws, pairs = self.job.draws(phase), self.job.train_sets[phase.train_set]
        if not (labellers := StageMethods(phase.config).labellers):
            return draws
        budget = labellers[0].label_budget
        copies = _shared_labels(pairs, self.validation_sets(phase)[0]) if phase.steps.start == 0 else {}
        urls = {place: draws.label_url(place) for place in copies}
        urls |= wanted_labels(draws, range(step, phase.steps.stop), budget)
        labelling = Labelling(labellers[0], pairs, self.ranks, urls, copies)
        if not budget:
            self._label(labelling, weights(), math.inf)
            return draws
        # Once a step has been taken, the choice of pairs stands, and later weights add no labels to it.
        if step == phase.steps.start or not labelling.done():
            self._label(labelling, weights(), budget.time)
        places, wanted = labelling.done(), len(draws.without_truth())
        if 0 < len(places) < wanted:
            also = ", and on those with ground truth" * (wanted < len(pairs.pairs))
            log.info("Training on the %s of %s pairs that have labels%s.", f"{len(places):,}", f"{wanted:,}", also)
        return draws.only(places) if places else draws

    def validation_sets(self, phase: Phase) -> list[PairSet]:
        count = VALIDATION_BATCH * phase.config.train.valid_size
        if count not in self._validation:
            first, *others = (each.spread(count) for each in self.job.validation)
            teacher = self.job.teacher
            self._validation[count] = [self._with_references(first, teacher) if teacher else first, *others]
        return self._validation[count]

    def _with_references(self, pairs: PairSet, teacher: Method) -> PairSet:
        """The pairs that the teacher has had time to label from the run's first weights, taken in a random order."""
        folder = storage.join(self.job.folder.path(LABELS), f"validation_of_{len(pairs.pairs)}_pairs")
        order = keyed_rng(0, "validation labels").permutation(len(pairs.pairs)).tolist()
        urls = {place: storage.join(folder, f"{place:08d}.png") for place in order}
        labelling = Labelling(teacher, pairs, self.ranks, urls)
        if self.job.start.state.validation_due or not (self.minutes and labelling.done()):
            self._label(labelling, read_weights(self.job.folder.path(FIRST)), VALIDATION_SHARE)
        done = labelling.done()
        places = done if self.minutes and done else range(len(pairs.pairs))
        if len(places) < len(pairs.pairs):
            log.info("Validating on the %d of %d pairs that have labels.", len(places), len(pairs.pairs))
        return replace(pairs, pairs=[pairs.pairs[at] for at in places], references=[urls[at] for at in places])

    def _label(self, labelling: "Labelling", weights: Weights, share: float) -> None:
        """For at most that share of train.minutes."""
        end = time.monotonic() + (60 * self.minutes * share if self.minutes else math.inf)
        with closing(labelling.run(weights, may_stop=end < math.inf)) as turns:
            for _ in turns:
                self.between_pairs()
                if self.ranks.broadcast(time.monotonic() > end):
                    break


@dataclass(frozen=True)
class Labelling:
    """One method's labels for some pairs of a set, in files. The ranks share the work."""

    method: Method
    pairs: PairSet
    ranks: Ranks
    urls: Mapping[int, str]  # of the labels that are wanted, by place, in the order in which to make them
    copies: Mapping[int, str] = field(default_factory=dict)  # labels that were made already, under another name

    def done(self) -> list[int]:
        """The places that have their labels, in order."""
        self.ranks.gather(None)  # the others may still be writing
        return self.ranks.broadcast(self._listed() if self.ranks.leads else None)

    def _listed(self) -> list[int]:
        files = storage.listing(self._folder()).files
        return sorted(place for place, url in self.urls.items() if storage.name(url) in files)

    def _folder(self) -> str:
        return storage.parent(next(iter(self.urls.values())))

    def run(self, weights: Weights, may_stop: bool = False) -> Generator[None, None, None]:
        """Yields after each pair, as often on every rank. Pairs that have their labels are passed over."""
        ranks, name, done = self.ranks, self.method.name, set(self.done())
        if not (places := [place for place in self.urls if place not in done]):
            return
        count = f"{'up to ' * may_stop}{len(places):,}"
        log.info("Labelling %s pairs of %s for %s, in %s.", count, self.pairs.name, name, self._folder())
        label = self.method.labeller(self.pairs, PairFlows(weights, self.pairs, ranks.device), ranks.device)
        turns = range(ranks.rank, len(places) + -len(places) % ranks.count, ranks.count)
        with Meter("labelling", "pairs", len(turns), shown=ranks.leads) as meter:
            for turn in turns:
                for place in places[turn : turn + 1]:
                    flow = None
                    if place in self.copies and storage.is_file(self.copies[place]):
                        storage.write(self.urls[place], storage.read(self.copies[place]))
                    else:
                        with suppress(InputError):  # training names and counts an unreadable pair
                            flow = label(self.pairs.pairs[place])
                    if flow is not None:
                        write_flow(self.urls[place], flow)
                meter.advance_aloud()
                yield


def wanted_labels(draws: Draws, steps: range, budget: LabelBudget | None) -> dict[int, str]:
    """Those of the pairs that these steps will draw or, on a budget, of a random choice for the whole stage."""
    size, everything = draws.phase.config.train.batch_size, draws.without_truth()
    positions = range(size * steps.start, size * steps.stop)
    places: Sequence[int] = everything
    if budget:
        count = math.ceil(size * len(draws.phase.steps) / budget.samples)
        rng = keyed_rng(draws.phase.config.seed, "labels", draws.phase.steps.start)
        chosen = rng.choice(len(everything), min(MOST_LABELS, len(everything)), replace=False)[:count]
        places = [everything[at] for at in chosen.tolist()]
    elif len(positions) < LAPS * len(everything):
        places = sorted(set(map(draws.index, positions)))
    return {place: draws.label_url(place) for place in places}


def _shared_labels(train: PairSet, validation: PairSet) -> dict[int, str]:
    """The validation set's labels of pairs that are also trained on, by their places in the train set."""
    urls = {id(pair): url for pair, url in zip(validation.pairs, validation.references, strict=False)}
    return {place: urls[id(pair)] for place, pair in enumerate(listed(train.pairs)) if id(pair) in urls}
