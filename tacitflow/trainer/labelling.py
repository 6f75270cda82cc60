"""The start of a multi-frame stage: the model labels the pairs that the stage will draw, into files."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from tacitflow import storage
from tacitflow.datasets.clip_pairs import ClipPair
from tacitflow.datasets.loading.batches import Draws
from tacitflow.datasets.pairs import FilePair, Pair, listed
from tacitflow.datasets.sets import PairSet
from tacitflow.formats.flow_files import write_flow
from tacitflow.inference.estimator import FlowEstimator, both_ways
from tacitflow.inference.evaluate import on_pair
from tacitflow.methods.multi_frame import label_flow
from tacitflow.utils.console import Meter
from tacitflow.utils.errors import InputError
from tacitflow.utils.ranks import Ranks

log = logging.getLogger(__name__)

LAPS = 4  # a stage that draws so many times the set's size has all of it labelled


def label_pairs(estimator: FlowEstimator, pairs: PairSet, draws: Draws, steps: range, ranks: Ranks) -> Iterator[None]:
    """Yields after each pair, as often on every rank. Pairs that have their labels are passed over."""
    config = draws.phase.config.train.multi_frame
    assert config
    places = ranks.broadcast(_unlabelled(draws, steps) if ranks.leads else None)
    if not places:
        return
    log.info(
        "Labelling %s pairs of %s with the frames before them, in %s.", f"{len(places):,}", pairs.name, draws.labels
    )
    before = {ends[1]: pair for pair in listed(pairs.pairs) if (ends := _ends(pair))}

    def flows_of(pair: Pair) -> list[np.ndarray]:
        frames = pair.frames()
        return both_ways(on_pair(estimator, pairs, pair, frames), *frames)

    turns = range(ranks.rank, len(places) + -len(places) % ranks.count, ranks.count)
    with Meter("labelling", "pairs", len(turns), shown=ranks.leads) as meter:
        for turn in turns:
            for place in places[turn : turn + 1]:
                pair, onward, back = pairs.pairs[place], None, None
                with suppress(InputError):  # training names and counts an unreadable pair
                    onward, ends = flows_of(pair), _ends(pair)
                    back = flows_of(before[ends[0]])[::-1] if ends and ends[0] in before else None
                if onward:
                    write_flow(draws.label_url(place), label_flow(onward, back, config, ranks.device))
            meter.advance_aloud()
            yield


def _unlabelled(draws: Draws, steps: range) -> list[int]:
    size = draws.phase.config.train.batch_size
    positions, everything = range(size * steps.start, size * steps.stop), range(len(draws.pairs))
    wanted = everything if len(positions) >= LAPS * len(everything) else sorted(set(map(draws.index, positions)))
    done = storage.listing(draws.labels).files
    return [place for place in wanted if storage.name(draws.label_url(place)) not in done]


def _ends(pair: Pair) -> Sequence[str]:
    """What its two frames are known by, if they are in a sequence."""
    if isinstance(pair, ClipPair):
        return [pair.chunk.clip.where(place) for place in (pair.first, pair.second)]
    return [pair.first, pair.second] if isinstance(pair, FilePair) else []
