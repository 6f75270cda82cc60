"""Pictures to a video file, through PyAV."""

from fractions import Fraction
from typing import IO

import av
import numpy as np


class VideoWriter:
    """H.264, which every player opens. Its sides must be even, so an odd one gets a black line."""

    def __init__(self, file: IO[bytes], suffix: str, rate: float) -> None:
        self.container = av.open(file, "w", format="matroska" if suffix == ".mkv" else suffix[1:])
        self.stream = self.container.add_stream("libx264", Fraction(rate).limit_denominator(1001), {"crf": "18"})
        self.count = 0

    def write(self, picture: np.ndarray) -> None:
        picture = np.pad(picture, ((0, picture.shape[0] % 2), (0, picture.shape[1] % 2), (0, 0)))
        if not self.count:
            self.stream.codec_context.height, self.stream.codec_context.width = picture.shape[:2]
        self.container.mux(self.stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        self.count += 1

    def close(self) -> None:
        if self.count:
            self.container.mux(self.stream.encode())
        self.container.close()
