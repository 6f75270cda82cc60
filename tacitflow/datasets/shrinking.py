"""Crops that show a window of a pair at a smaller scale, with its label."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tacitflow.datasets.windows import Window, busy_window
from tacitflow.footage.no_data import shrunk
from tacitflow.formats.frames import Size

SQUEEZE = 1.6  # at most, where one side of the frames is too short for the shrink that was drawn
OVERHANG = 0.25  # see busy_window


class ShrunkWindow(NamedTuple):
    """A window that is shrunk by area, and then mirrored to fill the crop if the frames are smaller than that."""

    window: Window
    shrunk_size: Size
    crop_size: Size

    def picture(self, image: np.ndarray) -> np.ndarray:
        """Of an H x W x C image that lies on the pair's frames."""
        rows, columns = (self._mirrored(axis) for axis in (0, 1))
        small = shrunk(image[self.window], self.shrunk_size)
        return small if self.shrunk_size == self.crop_size else small[rows][:, columns]

    def flow(self, flow: np.ndarray) -> np.ndarray:
        zooms = np.meshgrid(self.signed_zoom(1), self.signed_zoom(0))
        return self.picture(flow) * np.stack(zooms, axis=-1, dtype=np.float32)

    def signed_zoom(self, axis: int) -> np.ndarray:
        """For each row or column of the crop; negative where it is mirrored."""
        return self._zoom(axis) * (-1) ** (np.arange(self.crop_size[axis]) // self.shrunk_size[axis])

    def places(self, axis: int) -> np.ndarray:
        """For each row or column of the crop, the one of the frames under its centre."""
        return self.window[axis].start + ((self._mirrored(axis) + 0.5) / self._zoom(axis)).astype(int)

    def _zoom(self, axis: int) -> float:
        return self.shrunk_size[axis] / (self.window[axis].stop - self.window[axis].start)

    def _mirrored(self, axis: int) -> np.ndarray:
        length = self.shrunk_size[axis]
        return np.pad(np.arange(length), (0, self.crop_size[axis] - length), mode="symmetric")


def shrunk_window(
    frames: Sequence[np.ndarray], crop: Size, shrinks: Sequence[float], rng: np.random.Generator
) -> ShrunkWindow:
    shape = np.array(frames[0].shape[:2])
    size = np.minimum(crop, shape)
    shrink = np.minimum(rng.choice(shrinks), shape / size)
    height, width = np.rint(size * np.minimum(shrink, SQUEEZE * shrink.min())).astype(int).tolist()
    return ShrunkWindow(
        busy_window(frames, (height, width), rng, overhang=OVERHANG), (int(size[0]), int(size[1])), crop
    )
