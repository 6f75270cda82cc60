"""From the numbers in a series' names to its order, its gaps, and each frame's moment."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from statistics import fmean, median_low
from typing import Literal, NamedTuple

from tacitflow.footage.naming.clocks import Reading

# All of these are multiples of the usual step.
JITTER = 1.25
GAP = 1.75  # in an even series
PAUSE = 10  # a gap in any series
STRICT_GAP = 1.5  # of the smallest step, for --gaps split

SMALL_COUNT = 200

Gaps = Literal["split", "ignore"]


class Timeline(NamedTuple):
    """Except in `order`, places count in order of time. A step has the place of the frame that it leads to."""

    order: list[int]  # the names' places, in order of time
    moments: list[int]
    breaks: list[int]  # the steps that are gaps
    unclear: list[int]  # the steps that are paired, though they may be gaps
    counts: bool = False  # whether the numbers count the frames one by one
    first: int = 0  # the first frame's number
    elapsed: Sequence[float] = ()  # as the moments, but an unclear step is as long as the numbers say


def timeline(plain: Reading, clocks: Iterable[Reading] = (), gaps: Gaps | None = None) -> Timeline:
    """By the reading under which the frames are spaced most evenly."""
    chosen = _choose(plain, clocks)
    found = spaced(chosen, strict=gaps == "split")
    if gaps == "ignore":
        unclear = sorted({*found.unclear, *found.breaks})
        return found._replace(moments=list(range(len(found.order))), breaks=[], unclear=unclear, elapsed=())
    # A count with a gap may pass for a clock: 1000, 1033, 1100 ms for one with jitter, or 0058, 0059, 0100.
    jitters = chosen.layout in ("HM", "MS", "md") and not _is_exact(chosen, found)
    if not gaps and chosen.layout and (jitters or max(plain.ticks) < SMALL_COUNT):
        as_plain = spaced(plain)
        if jitters or as_plain.counts:
            return found._replace(unclear=sorted({*found.unclear, *as_plain.breaks} - {*found.breaks}))
    return found


def spaced(reading: Reading, strict: bool = False) -> Timeline:
    order, steps = _in_order(reading)
    usual = min(steps) if strict else median_low(steps)
    counts = usual == 1 and not reading.layout
    slack = max((JITTER - 1) * usual, 1 if usual > 1 else 0)  # times are rounded to a tick
    regular = [abs(step - usual) <= slack and step < GAP * usual and usual < GAP * step for step in steps]
    even = 2 * sum(regular) + counts > len(steps)

    def is_gap(place: int) -> bool:
        if strict:
            return steps[place] > STRICT_GAP * usual
        caught_up = GAP * min(steps[max(place - 1, 0) : place + 2]) <= usual  # a frame was only late
        return steps[place] > PAUSE * usual or (even and steps[place] >= GAP * usual and not caught_up)

    gaps = list(map(is_gap, range(len(steps))))
    interval = fmean(step for step, is_regular in zip(steps, regular, strict=True) if is_regular)
    lengths = [round(step / interval) if gap else 1 for step, gap in zip(steps, gaps, strict=True)]
    breaks = [place + 1 for place, gap in enumerate(gaps) if gap]
    unclear = [place + 1 for place, gap in enumerate(gaps) if not (gap or regular[place] or strict)]
    spans = [length if gaps[at] or regular[at] else steps[at] / interval for at, length in enumerate(lengths)]
    moments, elapsed = list(accumulate(lengths, initial=0)), list(accumulate(spans, initial=0.0))
    return Timeline(order, moments, breaks, unclear, counts, reading.ticks[order[0]], elapsed)


def _in_order(reading: Reading) -> tuple[list[int], list[int]]:
    """The order and its steps. It starts after the widest step if the names wrap around, as at midnight."""
    ticks, cycle, layout = reading
    order = sorted(range(len(ticks)), key=ticks.__getitem__)
    steps = [ticks[after] - ticks[before] for before, after in pairwise(order)]
    at = max(range(len(steps)), key=steps.__getitem__)
    others = steps[:at] + steps[at + 1 :]
    usual = median_low(others or [cycle // 1000 if layout else 1])
    wrap = ticks[order[0]] + cycle - ticks[order[-1]]
    if not layout and ticks[order[0]]:
        wrap -= 1  # cameras count 9999, 0001
    wide = steps[at] > max(cycle / 4, 3 * wrap, 3 * usual)
    if cycle and wide and 0 < wrap <= PAUSE * usual and (layout or usual == 1):
        return order[at + 1 :] + order[: at + 1], [*steps[at + 1 :], wrap, *steps[:at]]
    return order, steps


def _choose(plain: Reading, clocks: Iterable[Reading]) -> Reading:
    if not _faults(as_plain := spaced(plain)) and _is_exact(plain, as_plain):
        return plain
    ranked = [(_faults(found := spaced(each)), found.moments[-1], each) for each in clocks]
    if ranked:
        faults, length, clock = min(ranked, key=lambda each: each[:2])
        # Both see as many gaps. A count that happens to read as a clock seldom has just a few frames missing.
        likely = (
            "Y" in clock.layout or length < len(clock.ticks) + PAUSE or (as_plain.first > 99 and not as_plain.counts)
        )
        if faults < _faults(as_plain) or (faults == _faults(as_plain) and likely and not spaced(clock).unclear):
            return clock
    return plain


def _faults(found: Timeline) -> int:
    return 2 * len(found.breaks) + 3 * len(found.unclear)


def _is_exact(reading: Reading, found: Timeline) -> bool:
    steps = [step for place, step in enumerate(_in_order(reading)[1], 1) if place not in found.breaks]
    return max(steps) - min(steps) <= 2
