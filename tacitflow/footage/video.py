"""Video files, through PyAV."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from tacitflow import storage
from tacitflow.footage.clip import Clip
from tacitflow.utils.errors import InputError

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv", ".3gp", ".mxf"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".h264", ".h265", ".y4m", ".gif"),
)
WORTH_A_SEEK = 64  # frames
# In these containers, a packet's time is that of its frame, whatever the order of decoding.
TIMED_FORMATS = {"mov", "matroska", "mpegts", "flv"}
# Cameras write tags that are not UTF-8. PyAV 19 accepts them and has no such argument, but it needs Python 3.12.
ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


class Video(Clip):
    """Only the frames' times are kept; they are read from the packets, without decoding."""

    seeks_slowly = True

    def __init__(self, url: str) -> None:
        self.url, self.name = url, storage.stem(url)
        with self._open() as (container, stream):
            rate = stream.guessed_rate or stream.average_rate
            self.rate = float(rate) if rate else None
            self._timed = container.format.name.split(",")[0] in TIMED_FORMATS or not stream.codec_context.has_b_frames
            times: list[int | None] = []
            first = None
            for packet in container.demux(stream):
                if packet.is_corrupt:
                    raise InputError(f"{url} is cut off or damaged after {len(times)} frames.")
                if packet.size and not packet.is_discard:
                    times.append(packet.pts)
                first = first or next(iter(packet.decode()), None)
        known = [time for time in times if time is not None]
        self._timed &= first is not None and first.pts is not None and len(set(known)) == len(times)
        if self._timed and first:  # packets ahead of the first key frame give no picture
            self._times = array("q", sorted(time for time in known if time >= (first.pts or 0)))
        else:
            self._times = array("q", range(sum(1 for _ in self._decode(0))))

    def __len__(self) -> int:
        return len(self._times)

    def read(self, places: Sequence[int]) -> Iterator[np.ndarray]:
        frames, before, time = None, 0, 0
        for place in places:
            if frames is None or (self._timed and place - before > WORTH_A_SEEK):
                frames, frame = self._decode(place), None
            while frame is None or time < self._times[place]:
                time, frame = next(frames, (0, None))
                if frame is None:
                    raise InputError(f"{self.url} is cut off or damaged at frame {place}.")
            before = place
            yield _upright(frame)

    def _decode(self, place: int) -> Iterator[tuple[int, av.VideoFrame]]:
        """Frames and their times, from a key frame at or before `place`."""
        with self._open() as (container, stream):
            stream.codec_context.thread_type = "AUTO"
            if not self._timed:
                yield from enumerate(container.decode(stream))
                return
            frames = self._after_seek(container, stream, place) if place else container.decode(stream)
            if frames:
                yield from ((frame.pts, frame) for frame in frames if frame.pts is not None)
                return
        yield from self._decode(0)

    def _after_seek(self, container: InputContainer, stream: VideoStream, place: int) -> Iterator[av.VideoFrame] | None:
        """Some containers land after the time that was asked for, so ask ever earlier; None if that never helps."""
        back = 0
        while back < place:
            with suppress(av.FFmpegError):
                container.seek(self._times[place - back], stream=stream)
                frames = container.decode(stream)
                first = next(frames, None)
                if first and first.key_frame and first.pts is not None and first.pts <= self._times[place]:
                    return (frame for part in ([first], frames) for frame in part)
            back = 4 * back or 16
        return None

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        try:
            # A playlist under a video's name must not lead to other files or hosts.
            with (
                storage.reading(self.url) as file,
                av.open(file, "r", container_options={"protocol_whitelist": "none"}, **ANY_METADATA) as container,
            ):
                if not container.streams.video:
                    raise InputError(f"{self.url} holds no video.")
                yield container, container.streams.video[0]
        except (av.FFmpegError, OSError) as error:
            raise InputError(f"{self.url} is cut off or is not a video.") from error


def _upright(frame: av.VideoFrame) -> np.ndarray:
    deep = any(component.bits > 8 for component in frame.format.components)
    pixels = frame.to_ndarray(format="rgb48le" if deep else "rgb24")
    return np.rot90(pixels, round(frame.rotation / 90))
