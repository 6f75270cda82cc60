"""The numbers in names that are alike: whole, signed or decimal ones, and time stamps in several parts."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from decimal import Decimal
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from tacitflow.footage.naming.clocks import Reading, clock_readings
from tacitflow.footage.naming.timeline import GAP, PAUSE, Gaps, Timeline, spaced, timeline

# A point, a comma or a p between two groups of digits may be a decimal mark; among three or more it is none.
_NUMBER = re.compile(r"([-+]?(?:(?<!\d[.,])\d+[.,p]\d+(?![.,]?\d)|\d+)(?:e[-+]0?\d\d?(?!\d))?)", re.ASCII)
_MARK = re.compile("([.,p])")
_TIME_LABEL = re.compile(r"(^|[^a-z])(t|tp|time|frame)[-_= ]?$")
_BEFORE_SIGN = re.compile(r"[-_=(\[ ]$")
_WITHIN_STAMP = re.compile(r"[-_.,: ]*(t|at|y|d|h|m|min|s)?[-_ ]*")
_VIEW_LABEL = re.compile(r"(^|[^a-z])(cam|camera|ch|channel)$")
_TIME = re.compile(r"(\d+(?:\.\d+)?) ?(us|ms|s|min|h)(?![a-z\d])", re.ASCII)
MICROSECONDS = {"us": 1, "ms": 10**3, "s": 10**6, "min": 60 * 10**6, "h": 3600 * 10**6}
CAMERA_CYCLE = 10_000  # also where the counter has five digits, as in DSC09999
EPOCH_DIGITS = 10
LONGEST_STAMP = 7  # groups of digits, from the year to the fraction of a second


class Column(NamedTuple):
    """One number of all the names."""

    label: str  # the text before it
    values: Sequence[Hashable]
    groups: Sequence[Sequence[str]] = ()  # each name's digits, if they may be a clock's
    is_stamp: bool = False

    @property
    def varies(self) -> bool:
        return len(set(self.values)) > 1

    @property
    def is_time(self) -> bool:
        return bool(_TIME_LABEL.search(self.label))

    @property
    def is_view(self) -> bool:
        return bool(_VIEW_LABEL.search(self.label)) and set(self.values) <= set(range(10))

    def timeline(self, rows: Sequence[int], gaps: Gaps | None) -> Timeline:
        ticks = [value for row in rows if isinstance(value := self.values[row], int)]
        groups = [self.groups[row] for row in rows] if self.groups else []
        if self.is_stamp and len({tuple(row[:-1]) for row in groups}) > 1 and (clocks := [*clock_readings(groups)]):
            clocks = [each for each in clocks if "Y" in each.layout] or clocks
            return timeline(clocks[0], clocks, gaps)  # strung together, the digits of 31.12.2026 mean nothing
        width = len(groups[0][0]) if groups and len(groups[0]) == 1 else 0
        cycle = CAMERA_CYCLE if width == 5 and max(ticks) < CAMERA_CYCLE else 10**width * (width > 2)
        return timeline(Reading(ticks, cycle), clock_readings(groups) if groups else (), gaps)


def split_name(stem: str) -> tuple[tuple[str, ...], list[str]]:
    """A name's texts, which its family shares, and the numbers between them."""
    parts = _NUMBER.split(stem.lower())
    return tuple(parts[::2]), parts[1::2]


def in_one_unit(stems: Sequence[str]) -> list[str]:
    """The names, with their times in microseconds where a series mixes units, as t_500ms and t_1s do."""
    parts = [_TIME.split(stem.lower(), maxsplit=1) for stem in stems]
    units = defaultdict(set)
    for before, _, unit, after in (each for each in parts if len(each) > 1):
        units[before, after].add(unit)
    return [
        f"{each[0]}{(Decimal(each[1]) * MICROSECONDS[each[2]]).normalize():f}us{each[3]}"
        if len(each) > 1 and len(units[each[0], each[3]]) > 1
        else stem
        for stem, each in zip(stems, parts, strict=True)
    ]


def columns(texts: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Column]:
    """What the numbers of a family's names mean."""
    fields = list(zip(texts, zip(*rows, strict=True), strict=False))
    found: list[Column] = []
    place = 0
    while place < len(fields):
        for stop in range(min(len(fields), place + LONGEST_STAMP), place + 1, -1):
            if stamp := _stamp(fields[place:stop]):
                found.append(stamp)
                place = stop
                break
        else:
            found += _numbers(*fields[place], opens=place == 0)
            place += 1
    return found


def _numbers(label: str, numbers: Sequence[str], opens: bool) -> Iterator[Column]:
    """One column; or several, where a dash is no sign or a point no decimal mark."""
    bare = [number.lstrip("+-") for number in numbers]
    dashes = [number[0] == "-" for number in numbers]
    parts = [_MARK.split(number)[::2] for number in bare]
    if _are_two_counts(label, parts):
        yield Column(label, dashes)
        yield from _numbers(label, [part[0] for part in parts], opens)
        yield from _numbers(".", [part[1] for part in parts], False)
        return
    decimals = [Decimal(_MARK.sub(".", number)) for number in bare]
    scale = max(0, *(-int(each.as_tuple().exponent) for each in decimals))
    ratios = (each.as_integer_ratio() for each in decimals)
    sizes = [above * 10**scale // below for above, below in ratios]
    signed = [-size if dash else size for size, dash in zip(sizes, dashes, strict=True)]
    if any(dashes) and _are_signs(signed, dashes, bool(_BEFORE_SIGN.search(label)) or (opens and not label)):
        yield Column(label, signed)
        return
    yield Column(label, dashes)
    is_clock = len({len(part) for part in parts}) == 1 and not any("e" in number for number in bare)
    is_clock &= min(map(len, bare)) > 2  # 59 is no time of day
    yield Column(label, sizes, _padded(parts, [False, True]) if is_clock else ())


def _are_signs(signed: list[int], dashes: list[bool], after_separator: bool) -> bool:
    """Those of t_-1 are, and that of frame-1 is not. Those of t-1 are if the series runs evenly through zero."""
    if all(dashes):
        return after_separator and (0 not in signed)
    values = sorted(set(signed))
    steps = {after: after - before for before, after in pairwise(values)}
    crossing = steps.get(min(value for value, dash in zip(signed, dashes, strict=True) if not dash))
    return after_separator or (crossing is not None and crossing < GAP * median_low(steps.values()))


def _are_two_counts(label: str, parts: list[list[str]]) -> bool:
    """As in v1.9 and v1.10, or in cam1.0001 and cam2.0001."""
    if any(len(part) != 2 or not part[1].isdigit() for part in parts):
        return False
    wholes, fractions = zip(*parts, strict=True)
    counts = sorted({int(each) for each in fractions})
    by_one = len(counts) > 1 and median_low(after - before for before, after in pairwise(counts)) == 1
    if len(set(map(len, fractions))) > 1:  # decimals of several widths end in no zero, and have no count's steps
        unpadded = not any(each[0] == "0" for each in fractions if len(each) > 1)
        return unpadded and (label.endswith("v") or (by_one and any(each[1:].endswith("0") for each in fractions)))
    reaches_carry = counts[-1] >= 0.9 * 10 ** len(fractions[0]) - 1
    return by_one and len(set(wholes)) > 1 and not reaches_carry and not _TIME_LABEL.search(label)


def _padded(rows: Sequence[Sequence[str]], fractions: Sequence[bool]) -> list[list[str]]:
    """Each group at one width. The first may have lost a zero, as in 930 for 09:30."""
    widths = [max(map(len, groups)) for groups in zip(*rows, strict=True)]
    if widths[0] % 2 and any(len(row[0]) < widths[0] for row in rows):
        widths[0] += widths[0] != 9
    pads = [str.ljust if is_fraction else str.rjust for is_fraction in fractions]
    return [[pad(group, width, "0") for group, width, pad in zip(row, widths, pads, strict=False)] for row in rows]


def _stamp(fields: Sequence[tuple[str, Sequence[str]]]) -> Column | None:
    """Neighbouring numbers as one time, such as 2026-03-01_12-00-58, unless they look like a clip's and a frame's."""
    if not all(_WITHIN_STAMP.fullmatch(label) for label, _ in fields[1:]):
        return None
    rows = [
        [group for _, numbers in fields for group in _MARK.split(numbers[row].lstrip("+-"))[::2]]
        for row in range(len(fields[0][1]))
    ]
    if len({len(row) for row in rows}) > 1 or not all(group.isdigit() for row in rows for group in row):
        return None
    pointed = bool(_MARK.search(fields[-1][1][0])) or fields[-1][0] in (".", ",")
    if len(rows[0][0]) == 4 or fields[1][0] == "h":  # 2026-3-1, or 9h30
        rows = [[group.zfill(2) for group in row[:-1]] + [row[-1] if pointed else row[-1].zfill(2)] for row in rows]
    if not pointed and len({len(row[-1]) for row in rows}) > 1 and len(rows[0][-2]) != EPOCH_DIGITS:
        return None
    padded = _padded(rows, [False] * (len(rows[0]) - 1) + [len({len(row[-1]) for row in rows}) > 1 and pointed])
    stamp = Column(fields[0][0], [int("".join(row)) for row in padded], padded, is_stamp=True)
    distinct = sorted({tuple(row) for row in padded})
    if len(distinct) == 1:
        return None
    readings = [
        each for each in clock_readings(distinct) if each.layout[-1] != "f" or pointed or len(distinct[0][-1]) > 2
    ]
    if [len(group) for group in distinct[0]] in ([EPOCH_DIGITS, 3], [EPOCH_DIGITS, 6], [EPOCH_DIGITS, 9]):
        readings.append(Reading([int("".join(row)) for row in distinct], 0, "HMSf"))
    return stamp if any(_runs_on(reading, distinct) for reading in readings) else None


def _runs_on(reading: Reading, rows: Sequence[Sequence[str]]) -> bool:
    """Whether the last group carries into those before it, as a clock's does and a frame counter's does not."""
    found = spaced(reading)
    ordered = [rows[place] for place in found.order]
    carries = {place for place, (one, two) in enumerate(pairwise(ordered), 1) if one[:-1] != two[:-1]}
    lengths = [after - before for before, after in pairwise(found.moments)]
    is_clock = "HMS" in reading.layout and (len(rows[0]) > 2 or len(rows[0][0]) > 2)  # unlike cam01_0959
    if "Y" not in reading.layout and not is_clock:
        return bool(carries - {*found.breaks}) and not found.unclear
    within = [int(two[-1]) - int(one[-1]) for one, two in pairwise(ordered) if one[:-1] == two[:-1]]
    if not carries:
        return "Y" in reading.layout
    if not within or median_low(within) > 1:
        return True
    near = 2 * len(within) >= len(lengths) and any(lengths[place - 1] <= PAUSE for place in carries)
    return near or not (found.breaks or found.unclear)
