"""Each frame's displacement from a reference frame.

Adding up the flow from frame to frame finds large motion, but its errors add up too. So each frame is also warped onto
the reference by that sum, and the flow that is left between the two corrects it.
"""

import logging
import tempfile
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from tacitflow.footage.clip import Clip
from tacitflow.footage.no_data import filled, has_data
from tacitflow.inference.motion.pairs import Asked, Between, Motion
from tacitflow.inference.motion.sampling import blurred, completed, grid_of, is_inside, sample
from tacitflow.utils.errors import InputError

log = logging.getLogger(__name__)

BLUR = 4.0  # px; finer detail of the sum is dropped and found again, or its noise would grow from frame to frame
SMALL = 1.5  # px; a correction up to this is always taken
MATCH, MATCH_BLUR = 0.7, 6.0  # a larger one only where the frames then correlate so well, in windows of this deviation
LOST = 0.5  # of the pixels in view, at which the user is warned
BLOCK_BYTES = 256 << 20  # of frames that are read at once, to go through them backwards


def frames_to_follow(clip: Clip, reference: int, stride: int) -> list[int]:
    if clip.double_frames:
        raise InputError("Double frames stand alone, so they have no displacement from a reference frame.")
    if not 0 <= reference < len(clip):
        raise InputError(f"The reference must be a frame of {clip.url}, from 0 to {len(clip) - 1}, not {reference}.")
    return list(range(reference % stride, len(clip), stride))


def displacements(
    between: Between, clip: Clip, places: Sequence[int], reference: int
) -> Iterator[tuple[np.ndarray, Motion[np.ndarray]]]:
    """For each place in order: its frame, and where each pixel of the reference lies in it.

    The frames before the reference are worked through backwards, so their results wait in a temporary file.
    """
    (origin,), count = clip.scaled([reference]), places.index(reference)
    follower, size = _Follower(between, clip, reference, origin), origin[..., 0].size
    with tempfile.TemporaryFile() as waiting:
        for place, frame in _backwards(clip, places[:count], max(BLOCK_BYTES // origin.nbytes, 1)):
            found = follower.advance(place, frame)
            try:
                waiting.write(found.data)
            except OSError as error:
                raise InputError(f"Cannot write in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR.") from error
        follower.restart()
        for number, (place, frame) in enumerate(zip(places, clip.scaled(places), strict=True)):
            if number < count:
                waiting.seek((count - 1 - number) * size * 3 * 4)
                found = np.frombuffer(waiting.read(size * 3 * 4), np.float32).reshape(origin.shape)
            else:
                found = follower.advance(place, frame) if number > count else np.zeros_like(origin)
            found = np.where(has_data(origin)[..., None], found, np.nan)
            yield frame, Motion(np.ascontiguousarray(found[..., :2]), occlusion=found[..., 2])


def _backwards(clip: Clip, places: Sequence[int], block: int) -> Iterator[tuple[int, np.ndarray]]:
    for start in reversed(range(0, len(places), block)):
        own = places[start : start + block]
        yield from reversed(list(zip(own, clip.scaled(own), strict=True)))


class _Follower:
    def __init__(self, between: Between, clip: Clip, reference: int, origin: np.ndarray) -> None:
        self.between, self.clip, self.reference, self.origin = between, clip, reference, origin
        self.grid, self.warned = grid_of(origin), False
        self.restart()

    def restart(self) -> None:
        self.last, self.displacement = self.origin, np.zeros_like(self.grid)

    def flow(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return completed(self.between(first, second, Asked()).flow)

    def advance(self, place: int, frame: np.ndarray) -> np.ndarray:
        """H x W x 3: the displacement, and 1 where it is only the sum, since the reference could not correct it."""
        self.clip.check_sizes(self.reference, self.origin, place, frame)
        summed = self.displacement + sample(self.flow(self.last, frame), self.grid + self.displacement)
        guess = blurred(summed, BLUR)
        rest = self.flow(self.origin, self.seen(frame, guess))
        corrected = rest + sample(guess, self.grid + rest)
        matches = _correlation(self.origin, self.seen(frame, corrected)) > MATCH
        in_view = is_inside(self.grid + summed, frame) & has_data(sample(frame[..., :1], self.grid + summed))
        taken = in_view & (matches | (np.linalg.norm(corrected - summed, axis=-1) <= SMALL))
        self.last, self.displacement = frame, np.where(taken[..., None], corrected, summed)
        counted = in_view & has_data(self.origin)
        if not self.warned and (taken & counted).sum() <= (1 - LOST) * counted.sum():
            self.warned = True
            log.warning(
                "Most of %s does not match the reference; from there on, flows are only added up, and may drift.",
                self.clip.where(place),
            )
        return np.dstack([self.displacement, ~taken]).astype(np.float32)

    def seen(self, frame: np.ndarray, displacement: np.ndarray) -> np.ndarray:
        """The frame, warped onto the reference, which itself stands in for what is out of view."""
        points = self.grid + displacement
        warped = sample(frame, points, cubic=True)
        return np.where((is_inside(points, frame) & has_data(warped))[..., None], warped, self.origin)


def _correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    def mean(image: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(image, (0, 0), MATCH_BLUR)

    one, two = (grey - mean(grey) for grey in (filled(frame).mean(axis=-1) for frame in (first, second)))
    return mean(one * two) / np.sqrt(mean(one * one) * mean(two * two) + 1e-20)
