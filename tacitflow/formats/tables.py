"""Tables that pass through spreadsheets: the points that a user lists, and text that must stay text."""

import csv
import io
import math
import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tacitflow import storage
from tacitflow.utils.errors import InputError

LARGEST_FILE = 32 << 20
SEPARATORS = ",;\t"


class Points(NamedTuple):
    ids: list[str]
    places: np.ndarray  # N x 2: x and y
    starts: np.ndarray  # N: the frame that each is in


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def read_points(url: str) -> Points:
    """Columns `x` and `y`, and optionally `id` and `frame`. Others, and lines above the header, are passed over."""
    (_, header), *rows = _rows(url)
    names = [name.lower() for name in header]
    if twice := next((name for name in ("x", "y", "id", "frame") if names.count(name) > 1), None):
        raise InputError(f"{url} has two columns named {twice}; keep one.")
    if ("slice" in names and "frame" not in names) or (not header[0] and {"X", "Frame"} <= set(header)):
        raise InputError(f"{url} counts its frames from 1, as Fiji does; give it a column named frame, counted from 0.")

    ids: list[str] = []
    numbers = []
    for line, row in rows:
        if any(row[len(names) :]):
            raise InputError(
                f"Line {line} of {url} has more cells than its header; a decimal comma needs ; between cells."
            )
        cells = dict(zip(names, row, strict=False))
        wanted = {
            "x": cells.get("x", ""),
            "y": cells.get("y", ""),
            "frame": cells.get("frame", "" if "frame" in names else "0"),
        }
        numbers.append([_number(text, f"The {name} in line {line} of {url}") for name, text in wanted.items()])
        ids.append(cells.get("id", "") if "id" in names else str(len(ids)))
    if "" in ids or len(set(ids)) < len(ids):
        raise InputError(f"Each point in {url} needs an id of its own, and one row; or leave that column out.")
    table = np.array(numbers).reshape(-1, 3)
    return Points(ids, table[:, :2], table[:, 2])


def _rows(url: str) -> list[tuple[int, list[str]]]:
    """From the header on, with their line numbers. The separator is the one under which a header shows."""
    if storage.is_file(url) and storage.size(url) > LARGEST_FILE:
        raise InputError(f"{url} is over {LARGEST_FILE >> 20} MB, which is too large for a table of points.")
    try:
        text = storage.read(url).decode("utf-8-sig")
        for separator in SEPARATORS:
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
            for place, (_, row) in enumerate(rows):
                if {"x", "y"} <= {cell.lower() for cell in row}:
                    return rows[place:]
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{url} is not a table in UTF-8; save it as CSV UTF-8.") from None
    raise InputError(f"{url} needs a header line that names the columns x and y, and optionally id and frame.")


def _number(text: str, where: str) -> float:
    if re.fullmatch(r"[1-9],\d{3}", text):
        raise InputError(f"{where} is '{text}', whose comma may mark thousands or decimals; use a point, or no mark.")
    with suppress(ValueError):
        if math.isfinite(number := float(text.replace(",", "."))):
            return number
    raise InputError(f"{where} must be a number, not '{text}'.")
