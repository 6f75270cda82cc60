"""Which pair fills a slot of a step. It depends on the seed, the step and the slot, and on nothing drawn before."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from tacitflow.datasets.archive import BLOCK, Archive
from tacitflow.datasets.pairs import Mix, Pair
from tacitflow.datasets.stretches import HELD, Decoded
from tacitflow.utils.randomness import keyed_rng

OPEN_CHUNKS = 8  # that samples are drawn from in turn
CHUNK_DRAWS = 16  # from each, before another takes its place
REVISIT = 4  # steps after which a slot draws from its block of an archive again
MOST_BLOCKS = 500  # that are tried for one slot


@dataclass(frozen=True)
class Part:
    """Pairs that are drawn alike."""

    places: Sequence[int]  # in the whole set
    weight: float = 1.0
    chunks: Sequence[range] = ()  # if given, places of pairs that are cheap to read together
    archive: Archive | None = None  # if the places are all of one
    labelled: bool = False

    def only(self, places: Sequence[int]) -> "Part":
        own = [place for place in places if place in self.places]
        chunks = [range(place, place + 1) for place in own] if self.chunks else ()
        return replace(self, places=own, chunks=chunks, archive=None)


def parts_of(pairs: Sequence[Pair], chunks: Sequence[range] = (), start: int = 0) -> list[Part]:
    if not isinstance(pairs, Mix):
        moved = [range(start + chunk.start, start + chunk.stop) for chunk in chunks]
        return [Part(range(start, start + len(pairs)), 1, moved, pairs if isinstance(pairs, Archive) else None)]
    parts = []
    for own, share in zip(pairs.parts, pairs.shares, strict=True):
        weight = share.weight / sum(each.weight for each in pairs.shares)
        for part in parts_of(own, share.chunks, start):
            parts.append(replace(part, weight=weight * part.weight, labelled=part.labelled or share.labelled))
        start += len(own)
    return [part for part in parts if part.places]


@lru_cache(maxsize=32)
def _shuffle(seed: int, key: tuple[int, ...], length: int) -> np.ndarray:
    return keyed_rng(seed, "order", *key).permutation(length)


@dataclass(frozen=True)
class Order:
    """It goes through each part again and again, each time in a new order, so a part may be smaller than a batch.

    A seek in a video is slow. So with an archive among the parts, a slot pays a *visit* to one part, and takes `BLOCK`
    samples from it, `REVISIT` steps apart. Those reach the same rank and, as a rule, the same worker.
    """

    parts: Sequence[Part]
    seed: int
    first_step: int  # of the train set
    batch_size: int
    _open: dict[tuple[int, int], list[Decoded]] = field(default_factory=dict)  # what each slot's visits have decoded

    def __reduce__(self) -> tuple[Any, ...]:
        return Order, (self.parts, self.seed, self.first_step, self.batch_size)  # without the frames

    @property
    def visits(self) -> bool:
        return any(part.archive for part in self.parts)

    def workers(self, most: int) -> int:
        """The most that take the steps in turn and still come back to their own blocks, or share them evenly."""
        fits = (count for count in range(most, 0, -1) if REVISIT % count == 0 or count % REVISIT == 0)
        return next(fits, 0) if self.visits else most

    def candidates(self, position: int, rng: np.random.Generator, skipped: list[str]) -> Iterator[int]:
        """The pair for step x batch size + slot, and then others to take its place. Flaws are added to `skipped`."""
        step, slot = divmod(position - self.first_step * self.batch_size, self.batch_size)
        visit, draw, lane = step * self.batch_size + slot, 0, (step % REVISIT, slot)
        if self.visits:  # the slots are staggered, so that few begin a visit at the same step
            lap, draw = divmod(step // REVISIT + slot * BLOCK // self.batch_size, BLOCK)
            visit = (lap * REVISIT + step % REVISIT) * self.batch_size + slot
        number, turn = self._part_of(visit)
        part, _still_decoded = self.parts[number], self._open.get(lane)
        held = self._open[lane] = []
        if part.archive:
            yield from self._from_archive(number, turn, draw, rng, skipped, held)
            return
        count = turn * BLOCK + draw if self.visits else turn
        if part.chunks:  # a few at a time each give many samples; staggered, so that one changes at a time
            draws, side = divmod(count, OPEN_CHUNKS)
            turn = (draws + side * CHUNK_DRAWS // OPEN_CHUNKS) // CHUNK_DRAWS
            chunk = part.chunks[self._shuffled(number, turn * OPEN_CHUNKS + side, len(part.chunks))]
            yield chunk[keyed_rng(self.seed, "burst", position).integers(len(chunk))]  # released runs use this key
        else:
            yield part.places[self._shuffled(number, count, len(part.places))]
        while True:
            yield part.places[int(rng.integers(len(part.places)))]

    def _part_of(self, visit: int) -> tuple[int, int]:
        """Each part gets its share of the visits, evenly spaced. Gives the part, and how many it has had before."""
        for number, part in enumerate(self.parts[:-1]):
            share = part.weight / sum(each.weight for each in self.parts[number:])
            had = math.floor(visit * share + 0.5)
            if math.floor((visit + 1) * share + 0.5) > had:
                return number, had
            visit -= had
        return len(self.parts) - 1, visit

    def _shuffled(self, number: int, turn: int, length: int) -> int:
        key = (self.first_step, turn // length, *[number] * (number > 0))
        return int(_shuffle(self.seed, key, length)[turn % length])

    def _from_archive(
        self, number: int, turn: int, draw: int, rng: np.random.Generator, skipped: list[str], held: list[Decoded]
    ) -> Iterator[int]:
        """A flawed pair gives way to another of its stretch or, if none is usable, to the visit's next block."""
        part = self.parts[number]
        assert part.archive
        blocks = -(-len(part.archive) // BLOCK)
        others = keyed_rng(self.seed, "other blocks", self.first_step, number, turn).integers(blocks, size=MOST_BLOCKS)
        for block in (self._shuffled(number, turn, blocks), *others.tolist()):
            places = range(len(part.archive))[block * BLOCK :][:BLOCK]
            place = places[draw % len(places)]
            stretch, start = part.archive.locate(place)
            held.append(stretch.decoded())
            flaw, usable = held[-1].flaws.get(start), stretch.usable()
            if flaw and flaw != HELD:
                skipped.append(flaw)
            if usable:
                yield part.places[place + (int(rng.choice(usable)) - start if flaw else 0)]
