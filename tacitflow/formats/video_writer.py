"""Pictures to a video file, through PyAV, which is imported only when one is written."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import numpy as np

BT709, LIMITED = 1, 1  # FFmpeg's numbers for the primaries, the transfer and the matrix; and for the range


@contextmanager
def _pyav() -> Iterator[Any]:
    """The module. Its errors become those of any other failed write."""
    import av

    try:
        yield av
    except av.FFmpegError as error:
        raise OSError(error.errno, error.strerror) from error


class VideoWriter:
    """H.264, which every player opens. Its sides must be even, so an odd one gets a black line."""

    def __init__(self, file: IO[bytes], suffix: str, rate: float, comment: str = "") -> None:
        with _pyav() as av:
            self.container = av.open(file, "w", format=_container(suffix))
        self.container.metadata.update({"comment": comment} if comment else {})
        options = {"crf": "18", "x264-params": "cpu-independent=1"}  # the same frames, whatever the instruction set
        self.stream = self.container.add_stream("libx264", Fraction(rate).limit_denominator(1001), options)
        self.encoder, self.count = self.stream.codec_context, 0
        self.encoder.colorspace = self.encoder.color_primaries = self.encoder.color_trc = BT709  # or a player guesses
        self.encoder.color_range = LIMITED

    def write(self, picture: np.ndarray) -> None:
        picture = np.pad(picture, ((0, picture.shape[0] % 2), (0, picture.shape[1] % 2), (0, 0)))
        if not self.count:
            self.encoder.height, self.encoder.width = picture.shape[:2]
        with _pyav() as av:
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame = frame.reformat(format="yuv420p", dst_colorspace="itu709", dst_color_range="MPEG")
            self.container.mux(self.stream.encode(frame))
        self.count += 1

    def close(self) -> None:
        with _pyav():
            if self.count:
                self.container.mux(self.stream.encode())
            self.container.close()


def join_videos(parts: Sequence[Path], path: Path, suffix: str, comment: str) -> None:
    """Videos that `VideoWriter` wrote alike, one after the other, without encoding them again."""
    with _pyav() as av, av.open(f"file:{path}", "w", format=_container(suffix)) as joined:
        joined.metadata["comment"] = comment
        stream, elapsed = None, 0
        for part in parts:
            with av.open(f"file:{part}") as source:
                stream = stream or joined.add_stream_from_template(source.streams.video[0])
                shift = elapsed
                for packet in source.demux():
                    if packet.pts is not None and packet.dts is not None:  # the last one only marks the end
                        elapsed += packet.duration or 0
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        joined.mux(packet)


def _container(suffix: str) -> str:
    return "matroska" if suffix == ".mkv" else suffix[1:]
