"""The times that a column of digits may stand for, as clocks and calendars write them."""

import re
from collections.abc import Iterator, Sequence
from datetime import date
from functools import lru_cache
from itertools import accumulate, product
from typing import NamedTuple

# The letters are strftime's; D counts the days since a start, and f is a fraction of a second.
WIDTHS = {"Y": 4, "y": 2, "m": 2, "d": 2, "j": 3, "D": 2, "H": 2, "M": 2, "S": 2}
DATES = ("Ymd", "Yj", "", "ymd", "yj", "dmY", "mdY", "md")
TIMES = ("HMS", "HM", "H", "", "HMSf")
LAYOUTS = (*(day + time for day, time in product(DATES, TIMES) if day + time not in ("", "H")), "Ym", "j", "MS", "MSf")
ELAPSED = ("DH", "DHM", "DHMS")  # only with separators, as in 01d02h30m
LONGEST_FRACTION = 9  # digits


class Reading(NamedTuple):
    """One way to read the names of a series."""

    ticks: list[int]  # each frame's time, in units of the last digit
    cycle: int = 0  # the time at which the names start again from 0
    layout: str = ""  # empty for a plain number


def clock_readings(rows: Sequence[Sequence[str]]) -> Iterator[Reading]:
    """Each row holds one name's groups of digits. Groups of one place must have one width."""
    widths = [len(group) for group in rows[0]]
    stamps, total = ["".join(row) for row in rows], sum(widths)
    for layout in LAYOUTS + ELAPSED * (len(widths) > 1):
        ends = list(accumulate(WIDTHS[unit] for unit in layout.removesuffix("f")))
        fraction = total - ends[-1]
        fits = fraction == 3 if layout[0] == "M" else 0 < fraction <= LONGEST_FRACTION
        if (fits if layout[-1] == "f" else not fraction) and set(accumulate(widths[:-1])) <= set(ends):
            try:
                yield _read(stamps, layout, ends)
            except ValueError:
                continue


def _read(stamps: list[str], layout: str, ends: list[int]) -> Reading:
    spans = {unit: slice(start, end) for unit, start, end in zip(layout, [0, *ends], ends, strict=False)}
    day_units = re.sub("[HMSf]", "", layout)
    day_digits = sum(WIDTHS[unit] for unit in day_units)
    leap = any(stamp.startswith("0229" if layout[0] == "m" else "366") for stamp in stamps)
    clock = [(spans[unit], size) for unit, size in (("H", 24), ("M", 60), ("S", 60)) if unit in spans]
    fractions = 10 ** (len(stamps[0]) - ends[-1])
    ticks = []
    for stamp in stamps:
        time = _day(stamp[:day_digits], day_units, leap)
        for span, size in clock:
            if int(stamp[span]) >= size:
                raise ValueError(stamp)
            time = time * size + int(stamp[span])
        ticks.append(time * fractions + int(stamp[ends[-1] :] or 0))
    cycle = {"": 1, "md": 365 + leap, "j": 365 + leap}.get(day_units, 0) * fractions
    for _, size in clock:
        cycle *= size
    return Reading(ticks, cycle, layout)


@lru_cache(maxsize=1024)
def _day(digits: str, units: str, leap: bool) -> int:
    """The number of a day; or of a month, if there is no day."""
    ends = list(accumulate(WIDTHS[unit] for unit in units))
    values = {unit: int(digits[start:end]) for unit, start, end in zip(units, [0, *ends], ends, strict=False)}
    if units in ("", "D"):
        return values.get("D", 0)
    year = values.get("Y", 2000 + values.get("y", 0 if leap else 1))
    if not 1900 <= year < 2100 or not 1 <= values.get("j", 1) <= date(year, 12, 31).timetuple().tm_yday:
        raise ValueError(digits)
    day = date(year, values.get("m", 1), values.get("d", 1)).toordinal() + values.get("j", 1) - 1
    return 12 * year + values["m"] if units == "Ym" else day
