"""What comes between a scene and its file, and must not be taken for motion: shadows, fog, glare, noise and a codec."""

from functools import lru_cache

import cv2
import numpy as np

from tacitflow.augment.motions import placement
from tacitflow.datasets.synthetic.hard.canvas import SMOOTH, enlarged
from tacitflow.datasets.synthetic.hard.shapes import heading
from tacitflow.datasets.synthetic.hard.surfaces import Surfaces, log_uniform
from tacitflow.utils.randomness import keyed_rng

Frames = list[np.ndarray]  # two, H x W x 3 float32
MOST_DEFOCUS = 8  # px; as soft as glare, or the network would learn that whatever is soft stands still


def weathered(frames: Frames, surfaces: Surfaces, rng: np.random.Generator) -> Frames:
    if rng.random() < 0.12:
        depth, edge = rng.uniform(0.15, 0.6), log_uniform(rng, 1, 10)
        shades = [1 - depth / 2 * (1 + np.tanh(edge * (each - 0.6))) for each in _drifting(frames[0], 40, rng)]
        frames = [frame * enlarged(shade, frame) for frame, shade in zip(frames, shades, strict=True)]
    if rng.random() < 0.15:
        thickness, unevenness, colour = rng.uniform(-1, 1.5), rng.uniform(0, 1), rng.uniform(0.3, 0.9)
        clears = [1 / (1 + np.exp(thickness + unevenness * each)) for each in _drifting(frames[0], 30, rng)]
        frames = [
            (frame - colour) * enlarged(clear, frame) + colour for frame, clear in zip(frames, clears, strict=True)
        ]
    if rng.random() < 0.13:
        glare, share = _glare(frames[0], surfaces, rng), log_uniform(rng, 0.12, 0.7)
        frames = [cv2.addWeighted(frame, share, glare, 1 - share, 0) for frame in frames]
    return frames


def recorded(frames: Frames, rng: np.random.Generator) -> list[np.ndarray]:
    """By a camera, in 8 bits."""
    if (lens := rng.random()) < 0.18:
        sigma = log_uniform(rng, 0.4, MOST_DEFOCUS)
        frames = [cv2.GaussianBlur(frame, (0, 0), sigma + rng.uniform(-0.3, 0.3)) for frame in frames]
    elif lens > 0.75:
        gain = rng.uniform(0.5, 2.5)
        frames = [cv2.addWeighted(frame, 1 + gain, cv2.GaussianBlur(frame, (5, 5), 1), -gain, 0) for frame in frames]
    if rng.random() < 0.3:
        lights = np.exp(rng.normal(0, 0.1 * rng.random(), (2, *rng.integers(2, 8, 2)))).astype(np.float32)
        frames = [frame * enlarged(light, frame) for frame, light in zip(frames, lights, strict=True)]

    exposure = log_uniform(rng, 0.25, 2) if rng.random() < 0.3 else 1
    level, is_grey = 0.04 * rng.uniform(0.15, 1) ** 4 * min(exposure, 1), rng.random() < 0.25
    spread, pattern = int(rng.integers(2)), rng.uniform(0.3, 1) * (rng.random() < 0.2)
    still, flicker = _noise(frames[0], spread, rng), 0.15 * rng.random() ** 3
    images = []
    for frame in frames:
        noise = _noise(frame, spread, rng)
        noise = cv2.scaleAdd(still, pattern, noise) if pattern else noise
        gain = 255 * exposure * np.exp(rng.normal(0, flicker))
        image = cv2.addWeighted(frame, gain, noise, 255 * level * (1.5 if is_grey else 1), 0, dtype=cv2.CV_8U)
        images.append(cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB) if is_grey else image)
    return _compressed(images, rng) if rng.random() < 0.15 else images


def _compressed(images: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """By H.264, which copies blocks from frame to frame. Faint texture then stands still, or moves in blocks."""
    import av

    (height, width), order = images[0].shape[:2], rng.choice([1, -1])
    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.width, encoder.height, encoder.pix_fmt = width + width % 2, height + height % 2, "yuv420p"
    encoder.thread_count = decoder.thread_count = 1
    quality = f"qp={rng.integers(22, 39)}:ipratio={rng.uniform(1.2, 3):.2f}:no-deblock={int(rng.random() < 0.2)}"
    encoder.options = {"preset": "veryfast", "tune": "zerolatency", "x264-params": f"cpu-independent=1:{quality}"}
    even = (cv2.copyMakeBorder(each, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE) for each in images[::order])
    given = (np.asarray(cv2.cvtColor(each, cv2.COLOR_RGB2YUV_I420), np.uint8) for each in even)
    frames = [av.VideoFrame.from_ndarray(each, "yuv420p") for each in given]
    packets = [packet for frame in (*frames, None) for packet in encoder.encode(frame)]
    planes = [frame.to_ndarray() for packet in (*packets, None) for frame in decoder.decode(packet)]
    return [cv2.cvtColor(each, cv2.COLOR_YUV2RGB_I420)[:height, :width] for each in planes[::order]]


def _drifting(like: np.ndarray, fastest: float, rng: np.random.Generator) -> list[np.ndarray]:
    """For each frame, small: clouds of unit deviation that move on their own."""
    size, spacing = (like.shape[1] // SMOOTH + 1, like.shape[0] // SMOOTH + 1), log_uniform(rng, 10, 50)
    step, noise = heading(rng) * fastest * rng.random() ** 2 / SMOOTH, rng.standard_normal((24, 24), np.float32)

    def octave(scale: float, time: int) -> np.ndarray:
        placed = np.column_stack([scale * np.eye(2), time * step - 3 * scale])
        return cv2.warpAffine(noise, placed, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)

    return [octave(spacing, time) + 0.25 * octave(spacing / 3, time) for time in (0, 1)]


def _glare(like: np.ndarray, surfaces: Surfaces, rng: np.random.Generator) -> np.ndarray:
    """A blurred reflection that stands still, as on a windscreen."""
    (height, width), surface = like.shape[:2], surfaces.any(faint=0)
    placed, flags = (
        surface.placement[:2] @ placement(np.array([width, height]) / 4, np.zeros(2), 2),
        cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
    )
    size = (width // 2 + 1, height // 2 + 1)
    small = cv2.warpAffine(surface.picture, placed, size, flags=flags, borderMode=cv2.BORDER_REFLECT)
    soft = cv2.GaussianBlur(small.astype(np.float32), (0, 0), log_uniform(rng, 1.8, 7))
    return cv2.resize(cv2.transform(soft, surface.colours), (width, height))


def _noise(like: np.ndarray, spread: int, rng: np.random.Generator) -> np.ndarray:
    """A random window of one sheet of noise, which is much quicker than drawing anew."""
    height, width = like.shape[:2]
    top, left = rng.integers(height), rng.integers(width)
    return _noise_sheet(2 * height, 2 * width, spread)[top : top + height, left : left + width]


@lru_cache(4)
def _noise_sheet(height: int, width: int, spread: int) -> np.ndarray:
    """Of unit deviation. Demosaicking and resampling `spread` a sensor's noise over neighbouring pixels."""
    noise: np.ndarray = keyed_rng(0, "sensor noise", spread).standard_normal((height, width, 3), np.float32)
    noise = cv2.GaussianBlur(noise, (0, 0), 0.7) if spread else noise
    return noise / noise.std()
