"""Painting a pair and its flow, layer by layer.

A layer has coordinates of its own. A homography takes them to frame 2, and frame 1 samples them along any smooth
field, which therefore needs no inverse. Points are (x, y), and sizes are (width, height).
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

SUBPIXEL_BITS = 4  # of a polygon's corners
MOST_BLUR = 48  # px
SMOOTH = 4  # fields of light are made at this fraction of the size
NEAREST = 0.15  # of its depth in frame 1; a layer that comes nearer, or passes the camera, is left out


class Surface(NamedTuple):
    picture: np.ndarray  # H x W x 3 uint8, mirrored beyond its border
    placement: np.ndarray  # 3 x 3, from offsets from a layer's middle to the picture's pixels
    colours: np.ndarray  # 3 x 4, from the picture's values to light in [0, 1]


class Shadow(NamedTuple):
    """It travels with its layer, and what it falls on keeps its own flow."""

    offset: np.ndarray  # px
    softness: float  # a deviation in px
    depth: float  # the share of the light that it takes


class Layer(NamedTuple):
    surface: Surface
    motion: np.ndarray  # 3 x 3, from its coordinates to frame 2
    outline: Sequence[np.ndarray] = ()  # polygons, each n x 2; without any, it fills the view
    bend: np.ndarray | None = None  # a coarse grid of offsets in px, from frame 1 to its coordinates
    gain: float = 1  # of its light in frame 2
    defocus: float = 0  # a deviation in px
    frozen: bool = False  # its outline moves, and its flow says so, but its picture stands still
    shadow: Shadow | None = None


class Box(NamedTuple):
    corner: np.ndarray
    size: np.ndarray

    @property
    def window(self) -> tuple[slice, slice]:
        (left, top), (right, bottom) = self.corner, self.corner + self.size
        return np.s_[top:bottom, left:right]


class Canvas:
    def __init__(self, size: np.ndarray, shutter: float = 0) -> None:
        """The `shutter` is open for that share of the time between the frames."""
        self.size, self.shutter = size, shutter
        self.frames = [np.zeros((size[1], size[0], 3), np.float32) for _ in range(2)]
        self.flow = np.zeros((size[1], size[0], 2), np.float32)
        self._owners = np.zeros((2, size[1], size[0]), np.uint8)
        self._painted = 0

    def visible(self) -> np.ndarray:
        """Where a pixel of frame 1 shows in frame 2."""
        ends = pixels(*self.size) + self.flow
        return cv2.remap(self._owners[1], ends, None, cv2.INTER_NEAREST) == self._owners[0]

    def paint(self, layer: Layer) -> None:
        if any((polygon @ layer.motion[2, :2] + layer.motion[2, 2]).min() < NEAREST for polygon in layer.outline):
            return
        if layer.shadow:
            self._shade(layer, layer.shadow)
        self._painted += 1
        middle = np.concatenate(layer.outline).mean(0) if layer.outline else self.size / 2
        middle = middle.clip(0, self.size)
        placement = layer.surface.placement @ shift(-middle)
        streak = self.shutter * (moved(layer.motion, middle[None])[0] - middle)
        streak *= MOST_BLUR / max(np.hypot(*streak), MOST_BLUR)
        margin = 2 + np.abs(streak) / 2 + 2 * layer.defocus

        bent = 0 if layer.bend is None else 1.3 * np.abs(layer.bend).max()
        if box := self._box(layer.outline, margin + bent):
            starts = places = pixels(*self.size)[box.window]
            opacity = _filled(layer.outline, box)
            if layer.bend is not None:
                places = starts + cv2.resize(layer.bend, box.size.tolist(), interpolation=cv2.INTER_CUBIC)
                opacity = _sampled(opacity, places - box.corner.astype(np.float32)) if layer.outline else opacity
            picture = _sampled(layer.surface.picture, cv2.perspectiveTransform(places, placement))
            owned = self._lay(0, box, picture, opacity, layer, streak)
            cv2.copyTo(cv2.perspectiveTransform(places, layer.motion) - starts, owned, self.flow[box.window])

        outline = [moved(layer.motion, polygon) for polygon in layer.outline]
        if box := self._box(outline, margin):
            to_picture = placement @ np.linalg.inv(np.eye(3) if layer.frozen else layer.motion) @ shift(box.corner)
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            picture = cv2.warpPerspective(
                layer.surface.picture, to_picture, box.size.tolist(), flags=flags, borderMode=cv2.BORDER_REFLECT
            )
            self._lay(1, box, picture, _filled(outline, box), layer, streak)

    def _shade(self, layer: Layer, shadow: Shadow) -> None:
        small = Box(np.zeros(2, int), self.size // SMOOTH + 1)
        for frame, motion in zip(self.frames, (np.eye(3), layer.motion), strict=True):
            outline = [(moved(motion, polygon) + shadow.offset) * small.size / self.size for polygon in layer.outline]
            light = 1 - np.float32(shadow.depth / 255) * _filled(outline, small)
            frame *= enlarged(cv2.GaussianBlur(light, (0, 0), shadow.softness / SMOOTH), frame)

    def _box(self, outline: Sequence[np.ndarray], margin: np.ndarray) -> Box | None:
        if not outline:
            return Box(np.zeros(2, int), self.size)
        points = np.concatenate(outline)
        low, high = (each.clip(0, self.size).astype(int) for each in (points.min(0) - margin, points.max(0) + margin))
        return Box(low, high - low) if (high - low).min() > 1 else None

    def _lay(
        self, frame: int, box: Box, picture: np.ndarray, opacity: np.ndarray, layer: Layer, streak: np.ndarray
    ) -> np.ndarray:
        """Returns the mask of the pixels that the layer now owns."""
        owned = (opacity > 127).view(np.uint8)
        cv2.copyTo(owned * np.uint8(self._painted), owned, self._owners[frame][box.window])
        picture = _blurred(picture, streak, layer.defocus).astype(np.float32)
        light, behind = (
            cv2.transform(picture, layer.surface.colours * layer.gain**frame),
            self.frames[frame][box.window],
        )
        if layer.outline:
            share = _blurred(opacity, streak, layer.defocus) * np.float32(1 / 255)
            light = cv2.blendLinear(light, behind, share, 1 - share)
        behind[:] = light
        return owned


@lru_cache(4)
def pixels(width: int, height: int) -> np.ndarray:
    """H x W x 2. It is shared, so never write to it."""
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1).astype(np.float32)


def shift(by: np.ndarray) -> np.ndarray:
    return np.array([[1, 0, by[0]], [0, 1, by[1]], [0, 0, 1]], float)


def moved(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    """n x 2."""
    return cv2.perspectiveTransform(points[None].astype(float), homography)[0]


def enlarged(field: np.ndarray, like: np.ndarray) -> np.ndarray:
    """A small field of light, with the size and the three channels of a frame."""
    return cv2.resize(cv2.merge([field.astype(np.float32)] * 3), like.shape[1::-1])


def _sampled(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    return cv2.remap(image, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _filled(outline: Sequence[np.ndarray], box: Box) -> np.ndarray:
    opacity = np.full(box.size[::-1], 0 if outline else 255, np.uint8)
    for polygon in outline:
        corners = ((polygon - box.corner) * 2**SUBPIXEL_BITS).round().astype(np.int32)
        cv2.fillPoly(opacity, [corners], (255,), cv2.LINE_AA, SUBPIXEL_BITS)
    return opacity


def _blurred(image: np.ndarray, streak: np.ndarray, defocus: float) -> np.ndarray:
    """Along the streak, by means of two copies at ever smaller distances. It leaves every edge in its place."""
    height, width = image.shape[:2]
    steps = np.rint(streak / 2 ** np.arange(2, 6)[:, None]).astype(int)
    for x, y in steps[steps.any(1)].tolist():
        padded = cv2.copyMakeBorder(image, abs(y), abs(y), abs(x), abs(x), cv2.BORDER_REPLICATE)
        one, two = (padded[abs(y) + k * y :, abs(x) + k * x :][:height, :width] for k in (-1, 1))
        image = cv2.addWeighted(one, 0.5, two, 0.5, 0)
    return cv2.GaussianBlur(image, (0, 0), defocus) if defocus else image
