"""A video as its container lists it. It costs nothing to know, however long it is, and is read by seeking in time."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from fractions import Fraction
from itertools import chain, dropwhile

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from tacitflow import storage
from tacitflow.footage.clip import Clip
from tacitflow.footage.planes import Planes
from tacitflow.footage.readers.video import WORTH_A_SEEK
from tacitflow.footage.readers.video_files import is_timed, open_video, use_threads, whole_packets
from tacitflow.footage.readers.video_pixels import display_matrix, to_pixels, upright
from tacitflow.storage.ranges import RangedFile
from tacitflow.utils.errors import InputError

HEADER_BYTES, FRAME_BYTES = 64 << 10, 256 << 10  # that are fetched at a time
MOST_UNEVEN = 3  # times the mean rate; a higher base rate is a clock's, and not the camera's
SLACK = 1  # seconds by which the sound may outlast the picture


def listed_length(url: str, size: int) -> tuple[int, float] | None:
    """The count and the rate of its frames; None if the container does not tell them, or gives frames no times."""
    with open_video(url, RangedFile(url, size), HEADER_BYTES) as (container, stream):
        mean, base = stream.average_rate, stream.guessed_rate
        rate = base if base and (not mean or 0.99 * mean <= base <= MOST_UNEVEN * mean) else mean
        if not (rate and (seconds := _seconds(container, stream)) and is_timed(container, stream)):
            return None
        if next(whole_packets(container, stream)).pts is None:
            return None
        return round(seconds * rate), float(rate)


def _seconds(container: InputContainer, stream: VideoStream) -> float:
    tick = stream.time_base or Fraction(1)
    if stream.duration:
        return float(stream.duration * tick)
    tag = re.fullmatch(r"(\d+):(\d+):([\d.]+)", stream.metadata.get("DURATION", ""))  # Matroska's
    end = float(np.dot([3600, 60, 1], list(map(float, tag.groups())))) if tag else (container.duration or 0) / 1e6
    return max(end - float((stream.start_time or 0) * tick), 0)


class ListedVideo(Clip):
    """Its frames are those that a player shows at a steady rate. So where the file's rate falls, a frame repeats."""

    seeks_slowly = True
    rate: float

    def __init__(self, url: str, size: int, count: int, rate: float, planes: Planes) -> None:
        self.url, self.name, self.rate = url, storage.stem(url), rate
        self._size, self._count, self._planes = size, count, planes

    def __len__(self) -> int:
        return self._count

    def read(self, places: Sequence[int]) -> Iterator[np.ndarray]:
        for near in np.split(places, np.flatnonzero(np.diff(places) > WORTH_A_SEEK) + 1):
            with closing(self._decoded(int(near[0]))) as frames:
                number, frame = next(frames)
                shown, matrix = frame, display_matrix(frame)
                for place in near:
                    while number < place:
                        shown = frame
                        number, frame = next(frames, (self._count, shown))
                    pixels = to_pixels(frame if number == place else shown, self._planes, self.url, threads=1)
                    yield upright(pixels, matrix)

    def _decoded(self, place: int) -> Generator[tuple[int, av.VideoFrame], None, None]:
        """Sound frames with their places, from a key frame at or before that one. Damage is raised when it is met."""
        back = 0
        while True:  # some containers land after the time that was asked for, so ask ever earlier
            with open_video(self.url, RangedFile(self.url, self._size), FRAME_BYTES) as (container, stream):
                use_threads(stream, False)  # they would report an error late
                start, ticks = stream.start_time or 0, 1 / (self.rate * float(stream.time_base or 1))
                if back < place:
                    with suppress(av.FFmpegError):
                        container.seek(start + round((place - back) * ticks), stream=stream)
                packets = dropwhile(lambda packet: not packet.is_keyframe, whole_packets(container, stream))
                key, number = next(packets, None), -1
                if key and key.pts is not None and round((key.pts - start) / ticks) <= place:
                    with suppress(av.FFmpegError):
                        for pts, frame in _sound_frames(key, packets):
                            number = round((pts - start) / ticks)
                            yield number, frame
                        if number >= max(self._count - SLACK * self.rate, 0):
                            return
                elif back < place:
                    back = 4 * back or 16
                    continue
            raise InputError(f"{self.url} is cut off or damaged at frame {number + 1 if number >= 0 else place}.")


def _sound_frames(key: av.Packet, later: Iterator[av.Packet]) -> Iterator[tuple[int, av.VideoFrame]]:
    """With their times. Those that are shown before the key frame refer to earlier ones, and are passed over."""
    begin = key.pts or 0
    for packet in chain([key], later):
        if packet.pts is not None and packet.pts < begin:
            continue
        frames = packet.decode()
        if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
            raise av.InvalidDataError(0, "damaged")
        yield from ((frame.pts, frame) for frame in frames if frame.pts is not None)
