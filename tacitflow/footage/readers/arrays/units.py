"""Pixel sizes and times, in the units that ImageJ and OME write."""

import re
from math import inf

METRES = {"pm": 1e-12, "nm": 1e-9, "um": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0, "km": 1e3, "inch": 0.0254}
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
SYMBOLS = {"micron": "um", "in": "inch", "inches": "inch", "hr": "h", "hour": "h", "day": "d", "minute": "min"}
PREFIXES = {"nano": "n", "micro": "u", "milli": "m", "centi": "c", "kilo": "k"}
ANGSTROM = ("\u00e5", "angstrom")


def pixel_size(sizes: tuple[object, object], units: tuple[object, object]) -> tuple[tuple[float, float] | None, str]:
    """Along x and y, in the unit of x. None and "px" unless both are lengths."""
    (x, unit), (y, other) = (_length(size, unit) for size, unit in zip(sizes, units, strict=True))
    if not (0 < x < inf and 0 < y < inf and unit in METRES and other in METRES):
        return None, "px"
    return (x, y if other == unit else y * METRES[other] / METRES[unit]), unit


def seconds(value: object, unit: object) -> float:
    """NaN unless it is a time."""
    return _number(value) * SECONDS.get(_symbol(unit), float("nan"))


def interval(value: object, unit: object) -> float | None:
    return time if 0 < (time := seconds(value, unit)) < inf else None


def _length(value: object, unit: object) -> tuple[float, str]:
    return (_number(value) / 10, "nm") if _symbol(unit) in ANGSTROM else (_number(value), _symbol(unit))


def _number(value: object) -> float:
    try:
        return float(str(value))
    except ValueError:
        return float("nan")


def _symbol(unit: object) -> str:
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), str(unit))  # as ImageJ escapes
    text = re.sub("[\u00b5\u03bc]", "u", text).strip().lower()
    text = text if text in SYMBOLS or len(text) < 3 else text.removesuffix("s")
    text = re.sub("met(er|re)$", "m", re.sub("sec(ond)?$", "s", SYMBOLS.get(text, text)))
    return re.sub(f"^({'|'.join(PREFIXES)})", lambda prefix: PREFIXES[prefix[0]], text)
