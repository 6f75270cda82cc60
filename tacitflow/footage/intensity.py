"""From a clip's stored values to brightness, whatever part of their type's range they use."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from tacitflow.formats.frames import to_rgb

log = logging.getLogger(__name__)

WELL_EXPOSED = 0.25  # frames that span this much of their type's range are left as they are
HEADROOM = 4.0  # frames that were not sampled may be this much brighter before they are clipped
SPECKS = 4.0  # single pixels may widen the range so many times; beyond that they are hot or dead
FILL_SHARE = 0.005  # of a frame; so many pixels of one value, as far from the rest as specks are, look like a fill
SURE_FILL = (
    -999,
    1e15,
)  # such a value is taken for one at or beyond these; between them, it may be a thing that is bright


@dataclass(frozen=True)
class Scale:
    """The values that become 0 and 1, as shares of an integer type's range."""

    black: float = 0.0
    white: float = 1.0
    fill: float | None = None  # a stored value that stands for no data, although nothing says so

    def apply(self, frame: np.ndarray) -> np.ndarray:
        """H x W x 3 float32 RGB. Values that are not finite become NaN."""
        values = shares(frame)
        if (self.black, self.white) != (0, 1) or frame.dtype.kind == "f":
            values[np.isinf(values)] = np.nan
            with np.errstate(over="ignore"):
                values = ((values - self.black) / (self.white - self.black)).clip(1 - HEADROOM, HEADROOM)
        return np.ascontiguousarray(to_rgb(values, "a frame"), np.float32)


def blanked(frame: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """A stored frame with NaN where H x W `missing` is true. Whole numbers become shares of their type's range."""
    values = shares(frame)
    values[missing] = np.nan
    return values


def without_value(frame: np.ndarray, nodata: float | None) -> np.ndarray:
    """The same where all the channels hold `nodata`, as the frame's type rounds it."""
    if nodata is None:
        return frame
    with np.errstate(over="ignore"):
        missing = frame == (frame.dtype.type(nodata) if frame.dtype.kind == "f" else nodata)
    return blanked(frame, missing if frame.ndim == 2 else missing[..., :3].all(axis=-1))


def find_scale(frames: Iterable[np.ndarray], name: str) -> Scale:
    """From the pixels that have data."""
    ends, fills, sure = [], set(), None
    for frame in frames:
        if np.isfinite(frame).any():
            fills.add(fill := _likely_fill(frame))
            sure = float(fill) if fill and not SURE_FILL[0] < float(fill) < SURE_FILL[1] else sure
            frame = without_value(frame, sure)
            ends += [_ends(frame)] if np.isfinite(frame).any() else []
    if sure is not None:
        log.warning("Many pixels of %s are far from all others, so it is read as with --nodata=%s.", name, sure)
    elif len(fills) == 1 and (fill := fills.pop()):
        # A value within 1 may be a share of an integer type's range, which is not what the flag takes.
        value, flag = (fill, f"--nodata={fill}") if abs(float(fill)) > 1 else ("of one value", "it as --nodata")
        log.warning("Many pixels of %s are %s, far from all others. If they have no data, add %s.", name, value, flag)
    if not ends:
        return Scale()
    lowest, low = np.min(ends, axis=0)[:2].tolist()
    high, highest = np.max(ends, axis=0)[2:].tolist()
    if high > low:
        lowest, highest = max(lowest, high - SPECKS * (high - low)), min(highest, low + SPECKS * (high - low))
    if lowest >= 0 and highest <= 1 and highest - lowest >= WELL_EXPOSED:
        return Scale(fill=sure)
    return Scale(lowest, highest if highest > lowest else lowest + 1, sure)


def _ends(frame: np.ndarray) -> tuple[float, float, float, float]:
    """The lowest value, the lowest and highest that are more than a speck, and the highest."""
    values = shares(frame if frame.ndim == 2 else to_rgb(frame, "a frame"))
    finite = np.isfinite(values)
    if not finite.all():
        values = np.where(finite, values, np.median(values[finite])).astype(np.float32)
    smooth = cv2.medianBlur(np.ascontiguousarray(values), 3)
    return float(values.min()), float(smooth.min()), float(smooth.max()), float(values.max())


def _likely_fill(frame: np.ndarray) -> str | None:
    """A value that seems to stand for no data. Black around a picture is not one."""
    step = max(min(frame.shape[:2]) // 256, 1)
    values = frame[::step, ::step]
    if frame.dtype.kind == "b" or not np.isfinite(values).all():
        return None
    for end in (values.min(), values.max()):
        rest = values[values != end].astype(np.float64)
        is_common = end != 0 and 0 < rest.size <= (1 - FILL_SHARE) * values.size
        if is_common and 0 < SPECKS * np.ptp(rest) < np.abs(rest - float(end)).min():
            return str(end)
    return None


def shares(frame: np.ndarray) -> np.ndarray:
    """A float32 copy, in which whole numbers are shares of their type's range."""
    values = frame.astype(np.float32)
    return values / np.float32(np.iinfo(frame.dtype).max) if frame.dtype.kind in "iu" else values
