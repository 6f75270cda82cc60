"""Video files, through PyAV."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import chain

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from tacitflow import storage
from tacitflow.footage.clip import Calibration, Clip
from tacitflow.footage.planes import Planes
from tacitflow.footage.readers.timestamps import Timing, find_timing
from tacitflow.footage.readers.video_files import (
    GAP,
    decoded,
    is_raw,
    naming_huge_frames,
    open_video,
    scan_video,
    use_threads,
    whole_packets,
)
from tacitflow.footage.readers.video_pixels import display_matrix, is_yuv, to_pixels, upright
from tacitflow.formats.frames import show_size
from tacitflow.utils.errors import InputError

log = logging.getLogger(__name__)

WORTH_A_SEEK = 64  # frames


class Video(Clip):
    """The sound frames of a file. Only their times are kept.

    Without `check`, damage that only the decoder can see is not looked for, and is an error when it is read.
    """

    seeks_slowly = True

    def __init__(self, url: str, planes: Planes, check: bool = True) -> None:
        self.url, self.name, self._planes = url, storage.stem(url), planes
        with naming_huge_frames(url), open_video(url) as (container, stream):
            use_threads(stream, False)
            stated = [_fraction(rate) for rate in (stream.average_rate, stream.guessed_rate) if rate]
            raw, capture_rate = is_raw(container), container.metadata.get("com.android.capture.fps", "")
            tick = _fraction(stream.time_base or 1)
            first = next((frame for packet in whole_packets(container, stream) for frame in decoded(packet)), None)
            if first is None:
                raise InputError(f"{url} is cut off or damaged, and none of its frames can be decoded.")
            self._matrix = display_matrix(first)
            to_pixels(first, planes, url)  # what cannot be done is refused before any work
            if aspect := stream.sample_aspect_ratio:
                self.pixel_aspect = float(aspect) ** (-1 if abs(self._matrix[1]) > abs(self._matrix[0]) else 1)
            self._warn_of_format(first)
        self._contents = found = scan_video(url, check)
        self._numbers = np.flatnonzero(found.sound)  # among all that the decoder gives
        self.breaks = self._find_breaks()
        stamps = None if found.stamps is None else found.stamps[self._numbers]
        self._keys = stamps if stamps is not None and found.seekable else self._numbers
        if stamps is None:
            timing = Timing(float(1 / stated[-1]) if stated and not raw else None)
        else:
            timing = find_timing(stamps, tick, stated, self.breaks)
        interval = timing.interval
        self.rate = 1 / interval if interval else float(stated[-1]) if stated else None
        if found.stamps is not None and stamps is not None and interval and timing.seconds is None:
            self._numbers = np.rint((stamps - found.stamps[0]) * float(tick / interval)).astype(int)  # lost ones too
        moments = self._numbers.copy()
        if (seconds := timing.seconds) is not None:
            for place in np.flatnonzero(np.isin(self._numbers[1:], found.dropped)) + 1:
                counted = self._numbers[place] - self._numbers[place - 1]
                moments[place:] += max(round((seconds[place] - seconds[place - 1]) / interval) - counted, 0)
        self.moments = moments.tolist()
        interval, self.times = timing.as_captured(capture_rate)
        self.calibration = Calibration(interval=interval)
        self._warn_of_damage()

    def _find_breaks(self) -> list[int]:
        """The places that follow lost frames."""
        found, lost = self._contents, np.diff(self._numbers) > 1
        if found.stamps is not None and (found.damaged or found.cut_off) and len(self._numbers) > 1:
            steps = np.diff(found.stamps[self._numbers])
            lost |= steps > GAP * np.array([np.median(steps[max(at - 4, 0) : at + 5]) for at in range(len(steps))])
        return (np.flatnonzero(lost) + 1).tolist()

    def _warn_of_format(self, first: av.VideoFrame) -> None:
        if first.interlaced_frame:
            log.warning("%s is interlaced, so each frame mixes two moments; deinterlace it first.", self.url)
        if self._planes.nodata is not None and is_yuv(first):
            log.warning("%s stores YUV, so --nodata misses the pixels that compression has changed.", self.url)

    def _warn_of_damage(self) -> None:
        found, count = self._contents, f"{len(self):,} frame{'s' * (len(self) > 1)}"
        if found.damaged:
            place = self.breaks[0] - 1 if self.breaks else len(self) - 1
            after = f" after frame {self._numbers[place]}" if found.sound[0] else " at its start"
            log.warning(
                "%s is %sdamaged%s: read %s, and left out those that were lost or depend on lost ones.",
                *(self.url, "cut off and " * found.cut_off, after, count),
            )
        elif found.cut_off:
            log.warning("%s is cut off: read %s.", self.url, count)
        elif found.dropped:
            log.warning(
                "%s lacks frames in %s, first before frame %d; a pair across such a gap has its own, longer interval. "
                "If they were lost after encoding, the picture may be distorted up to the next key frame.",
                *(self.url, f"{len(found.dropped):,} place{'s' * (len(found.dropped) > 1)}", found.dropped[0]),
            )
        if found.resized:
            number, before, after_size = found.resized
            log.warning(
                "%s changes size at frame %d, from %s to %s.", self.url, number, *map(show_size, (before, after_size))
            )

    def __len__(self) -> int:
        return len(self._numbers)

    def frame_name(self, place: int) -> str:
        return super().frame_name(self._numbers[place])

    def where(self, place: int) -> str:
        return super().where(self._numbers[place])

    def read(self, places: Sequence[int]) -> Iterator[np.ndarray]:
        frames, before, key = None, 0, 0
        for place in places:
            if frames is None or (self._contents.seekable and place - before > WORTH_A_SEEK):
                frames, frame = self._decode(place), None
            while frame is None or key < self._keys[place]:
                key, frame = next(frames, (0, None))
                if frame is None or key > self._keys[place] or (frame.is_corrupt and not self._contents.checked):
                    raise InputError(f"{self.url} is cut off or damaged at frame {self._numbers[place]}.")
            before = place
            yield upright(to_pixels(frame, self._planes, self.url), self._matrix)

    def _decode(self, place: int) -> Iterator[tuple[int, av.VideoFrame]]:
        """Frames with their stamps, or else their numbers, from a key frame at or before `place`."""
        found = self._contents
        with open_video(self.url) as (container, stream):
            use_threads(stream, not (found.damaged or found.cut_off))
            if not found.seekable:
                yield from enumerate(self._frames(container, stream))
                return
            frames = self._after_seek(container, stream, place) if place else self._frames(container, stream)
            if frames:
                yield from ((frame.pts, frame) for frame in frames if frame.pts is not None)
                return
        yield from self._decode(0)

    def _frames(self, container: InputContainer, stream: VideoStream) -> Iterator[av.VideoFrame]:
        for packet in whole_packets(container, stream):
            try:
                yield from packet.decode()
            except av.FFmpegError:
                if not self._contents.checked:  # so the frames that depend on it are not known
                    return

    def _after_seek(self, container: InputContainer, stream: VideoStream, place: int) -> Iterator[av.VideoFrame] | None:
        """Some containers land after the time that was asked for, so ask ever earlier; None if that never helps."""
        back = 0
        while back < place:
            with suppress(av.FFmpegError):
                container.seek(int(self._keys[place - back]), stream=stream)
                frames = self._frames(container, stream)
                first = next((frame for frame in frames if frame.key_frame), None)
                if first and first.pts is not None and first.pts <= self._keys[place]:
                    return chain([first], frames)
            back = 4 * back or 16
        return None


def _fraction(ratio: "av.AVRational | Fraction | int") -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)
