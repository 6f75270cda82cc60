"""The start of a stage that needs pseudo-labels: its method labels the pairs that it will draw, into files."""

import logging
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tacitflow import storage
from tacitflow.datasets.loading.batches import Draws
from tacitflow.datasets.pairs import Pair
from tacitflow.datasets.sets import PairSet
from tacitflow.formats.flow_files import write_flow
from tacitflow.inference.estimator import FlowEstimator, both_ways
from tacitflow.inference.evaluate import on_pair
from tacitflow.methods.method import Method
from tacitflow.utils.console import Meter
from tacitflow.utils.errors import InputError
from tacitflow.utils.ranks import Ranks

log = logging.getLogger(__name__)

LAPS = 4  # a stage that draws so many times the set's size has all of it labelled


def label_pairs(
    method: Method, estimator: FlowEstimator, pairs: PairSet, draws: Draws, steps: range, ranks: Ranks
) -> Iterator[None]:
    """Yields after each pair, as often on every rank. Pairs that have their labels are passed over."""
    places = ranks.broadcast(_unlabelled(draws, steps) if ranks.leads else None)
    if not places:
        return
    log.info("Labelling %s pairs of %s for %s, in %s.", f"{len(places):,}", pairs.name, method.name, draws.labels)

    def flows_of(pair: Pair) -> list[np.ndarray]:
        frames = pair.frames()
        return both_ways(on_pair(estimator, pairs, pair, frames), *frames)

    label = method.labeller(pairs, flows_of, ranks.device)
    turns = range(ranks.rank, len(places) + -len(places) % ranks.count, ranks.count)
    with Meter("labelling", "pairs", len(turns), shown=ranks.leads) as meter:
        for turn in turns:
            for place in places[turn : turn + 1]:
                flow = None
                with suppress(InputError):  # training names and counts an unreadable pair
                    flow = label(pairs.pairs[place])
                if flow is not None:
                    write_flow(draws.label_url(place), flow)
            meter.advance_aloud()
            yield


def _unlabelled(draws: Draws, steps: range) -> list[int]:
    size = draws.phase.config.train.batch_size
    positions, everything = range(size * steps.start, size * steps.stop), range(len(draws.pairs))
    wanted = everything if len(positions) >= LAPS * len(everything) else sorted(set(map(draws.index, positions)))
    done = storage.listing(draws.labels).files
    return [place for place in wanted if storage.name(draws.label_url(place)) not in done]
