"""Which vectors of a flow are measurements. A network also gives flow on an empty sky, in the dark and across a cut.

A pixel is valid if its window has texture above the noise in two directions in both frames, if the two windows agree
once the flow has aligned them, and if its vector is no outlier among its valid neighbours. No weights are needed.
The test is made at every second pixel, which is called a cell here.
"""

from collections.abc import Callable
from typing import Literal

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tacitflow.footage.no_data import has_data, median

BLUR = 1.0  # px, before slopes are taken
WINDOW = 2.5  # cells: a window's deviation. Each level of a pyramid doubles the cells, for smooth texture under noise.
COARSEST = 4  # px in a pixel of the last level
MISFIT, SHIFT = 3.5, 0.9  # px: the most of what `compared` gives
FAINTEST = 1e-3  # of a frame's range; a smaller difference may come from rounding
LOPSIDED = 0.005  # of the slopes' energy; sampling alone leaks so much of a straight edge into the other direction
BLANK = 0.33  # of its window's energy; a cell with less lies beside the texture, and not on it
GAP = 15  # cells; a blank one may be valid in a narrower gap of the texture, as between particles
SQUARE, NEIGHBOURS = 4, 5  # the median test is over so many squares along a side, each of so many cells along a side
OUTLIER, SLACK = 2.0, 0.3  # times the neighbours' spread, and the px that are added to that
FEW = 0.1  # of the pixels with texture; so many may match by chance

Lack = Literal["no data", "no texture", "cut"]
Mean = Callable[[np.ndarray], np.ndarray]


def valid_pixels(first: np.ndarray, second: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """H x W bool, for H x W x C frames that are NaN where they have no data. Across a cut, none is valid."""
    one, two, (height, width) = grey(first), grey(second), flow.shape[:2]
    flow = flow.astype(np.float32, copy=False)
    x = cv2.patchNaNs(flow[..., 0] + np.arange(width, dtype=np.float32), -1)
    y = cv2.patchNaNs(flow[..., 1] + np.arange(height, dtype=np.float32)[:, None], -1)
    seen = cv2.remap(two, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    known = np.isfinite(one + seen) & (x >= -0.5) & (x <= width - 0.5) & (y >= -0.5) & (y <= height - 0.5)
    agree, on_texture = _agreeing(one, seen, known)
    valid = known & _enlarged(agree, 2, known.shape) & _is_usual(flow, on_texture)
    if 0 < (share := valid.sum() / max(np.isfinite(one).sum(), 1)) < FEW:
        less, more = _textured_shares(one, two)
        valid &= less > FEW * more and share > FEW * more
    return valid


def what_lacks(first: np.ndarray, second: np.ndarray) -> Lack:
    """Why a pair has no valid pixel."""
    if not (has_data(first).any() and has_data(second).any()):
        return "no data"
    less, more = _textured_shares(grey(first), grey(second))
    return "cut" if less > FEW * more else "no texture"


def compared(mean: Mean, one: np.ndarray, two: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of two windows, in px: their misfit, and the shift that would fit them better (Lucas and Kanade, 1981).

    The misfit is the shift that would change a window by as much as the two differ, in the direction that shows least.
    Gain and offset do not count. Only the slopes that both windows share do, so noise is no texture.
    `one` and `two` are 3 x ...: values in a range of about 1, and their slopes. `mean` averages over each window.
    """
    a, ax, ay, b, bx, by = ((plane, mean(plane)) for plane in (*one, *two))
    sx, sy = ((own[0] + other[0], own[1] + other[1]) for own, other in ((ax, bx), (ay, by)))

    def covariance(p: tuple[np.ndarray, np.ndarray], q: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return mean(p[0] * q[0]) - p[1] * q[1]

    da, db = (np.sqrt(covariance(each, each).clip(min=1e-12)) for each in (a, b))
    difference = 2 * (da * db - covariance(a, b)).clip(min=0) + FAINTEST**2
    xx, yy, xy = covariance(ax, bx), covariance(ay, by), (covariance(ax, by) + covariance(ay, bx)) / 2
    least = (0.5 - LOPSIDED) * (xx + yy) - np.sqrt((xx - yy) ** 2 / 4 + xy * xy)
    rx, ry = ((db * covariance(a, slope) - da * covariance(b, slope)) / (da + db) for slope in (sx, sy))
    shift = np.sqrt((yy * rx - xy * ry) ** 2 + (xx * ry - xy * rx) ** 2) / (xx * yy - xy * xy).clip(min=1e-24)
    return np.sqrt(difference / least.clip(min=1e-12)), shift


def grey(frame: np.ndarray) -> np.ndarray:
    return cv2.transform(frame.astype(np.float32, copy=False), np.full((1, frame.shape[2]), 1 / frame.shape[2]))


def smoothed(image: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A blur of the known pixels alone, which also fills single holes. It is on a scale from 0 to 1."""
    blurred = _blur(np.where(known, image, np.float32(0))) / known_share(known).clip(min=1e-6)
    low, high, *_ = cv2.minMaxLoc(blurred, known.view(np.uint8))
    return (blurred - low) / max(high - low, 1e-3 * abs(high), 1e-20)


def with_slopes(image: np.ndarray, step: int = 1) -> np.ndarray:
    """3 x h x w, at every `step`th pixel."""
    slopes = (cv2.Scharr(image, -1, *order, scale=1 / 32) for order in ((1, 0), (0, 1)))
    return np.stack([each[::step, ::step] for each in (image, *slopes)])


def known_share(known: np.ndarray) -> np.ndarray:
    return _blur(known.astype(np.float32))


def is_clear_of_edges(share: np.ndarray) -> np.ndarray:
    """Beside an edge of what is known, the blur leaves streaks that two images would share."""
    return cv2.blur(share, (3, 3), borderType=cv2.BORDER_CONSTANT) > 0.9


def _blur(image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(image, (5, 5), BLUR, borderType=cv2.BORDER_CONSTANT)


def _agreeing(one: np.ndarray, two: np.ndarray, known: np.ndarray, pixel: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """For the cells of two aligned images, whose pixels are so many px wide: if they agree, and if they lie on texture.

    A window vouches for the motion of its texture. A blank cell beside that may have been given another motion, so
    it agrees only in a narrow gap of the texture, and by the smallest window.
    """
    share, step = known_share(known), 1
    images = [smoothed(each, known) for each in (one, two)]
    while True:
        mean = _window_mean(is_clear_of_edges(share)[::2, ::2])
        first, second = (with_slopes(image, 2) for image in images)
        misfit, shift = compared(mean, first, second)
        agree = (pixel * step * misfit < MISFIT) & (pixel * step * shift < SHIFT)
        energy = (first[1] * second[1] + first[2] * second[2]) / step**2
        if step == 1:
            finest, own, on_texture = agree, energy, np.zeros_like(agree)
        on_texture |= own > _enlarged(np.where(agree, BLANK * mean(energy), np.inf), step, own.shape)
        if pixel * step >= COARSEST:
            on_texture = cv2.medianBlur(on_texture.view(np.uint8), 3).view(bool) & known[::2, ::2]
            between = cv2.morphologyEx(on_texture.view(np.uint8), cv2.MORPH_CLOSE, np.ones((GAP, GAP), np.uint8))
            return (finest & between.view(bool)) | on_texture, on_texture
        (share, *images), step = (cv2.pyrDown(each) for each in (share, *images)), 2 * step


def _window_mean(counted: np.ndarray) -> Mean:
    """It is 0 where next to nothing counts."""

    def blurred(plane: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(plane, (2 * round(2 * WINDOW) + 1,) * 2, WINDOW, borderType=cv2.BORDER_CONSTANT)

    total = blurred(weights := counted.astype(np.float32))
    scale = (total > 0.1) / total.clip(min=0.1)
    return lambda plane: blurred(plane * weights) * scale


def _is_usual(flow: np.ndarray, on_texture: np.ndarray) -> np.ndarray:
    """The normalised median test (Westerweel and Scarano, 2005). A square's vector is the median on its texture."""
    (height, width), reach = on_texture.shape, NEIGHBOURS // 2 * SQUARE
    margins = [(0, 0), *((reach, reach + -side % SQUARE) for side in (height, width))]
    cells = np.pad(np.where(on_texture, np.moveaxis(flow[::2, ::2], -1, 0), np.nan), margins, constant_values=np.nan)
    around = _squares(median(_squares(cells, SQUARE, SQUARE), least=SQUARE), NEIGHBOURS, 1)
    middle = median(around)
    spread = median(np.sqrt(np.square(around - middle[..., None]).sum(axis=0)))
    u, v, spread = (_enlarged(each, 2 * SQUARE, flow.shape[:2], centred=False) for each in (*middle, spread))
    return cv2.magnitude(flow[..., 0] - u, flow[..., 1] - v) <= OUTLIER * spread + SLACK


def _squares(planes: np.ndarray, side: int, step: int) -> np.ndarray:
    squares = sliding_window_view(planes, (side, side), (1, 2))[:, ::step, ::step]
    return squares.reshape(*squares.shape[:3], -1)


def _textured_shares(*images: np.ndarray) -> list[float]:
    """In rising order. The two colours of a checkerboard see the same texture, but each has its own noise."""
    shares = []
    for image in images:
        even = np.pad(image, [(0, side % 2) for side in image.shape], "edge")
        one, two = even[::2, ::2] + even[1::2, 1::2], even[::2, 1::2] + even[1::2, ::2]
        known = np.isfinite(one + two)
        shares.append(_agreeing(one, two, known, pixel=2)[1].sum() / max(known[::2, ::2].sum(), 1))
    return sorted(shares)


def _enlarged(plane: np.ndarray, step: int, shape: tuple[int, ...], centred: bool = True) -> np.ndarray:
    """From every `step`th place to all. Each takes the nearest or, if the plane is of squares, that of its own."""
    rows, columns = ((np.arange(side) + centred * (step - 1) // 2) // step for side in shape)
    return plane.take(columns, axis=1, mode="clip").take(rows, axis=0, mode="clip")
