"""From a decoded video frame to grey or RGB pixels, as a player shows them."""

import av
import numpy as np

from tacitflow.footage.planes import Planes
from tacitflow.footage.readers.picking import pick
from tacitflow.utils.errors import InputError

YCGCO, UNSPECIFIED = 8, 2  # matrix coefficients, as ITU-T H.273 numbers them
FULL_RANGE = 2

Matrix = tuple[int, int, int, int]  # a, b, c, d: the stored pixel (x, y) is shown at (a x + c y, b x + d y)


def display_matrix(frame: av.VideoFrame) -> Matrix:
    found = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = np.frombuffer(bytes(found), np.int32)[:5].tolist() if found else (1, 0, 0, 0, 1)
    return a, b, c, d


def upright(pixels: np.ndarray, matrix: Matrix) -> np.ndarray:
    a, b, c, d = matrix
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def is_yuv(frame: av.VideoFrame) -> bool:
    return len(frame.format.components) > 2 and not frame.format.is_rgb


def to_pixels(frame: av.VideoFrame, planes: Planes, url: str, threads: int = 0) -> np.ndarray:
    """With 0 `threads`, FFmpeg chooses their number."""
    if frame.format.has_palette:
        indices, palette = frame.to_ndarray()
        colours = palette[:, 1:]
        return pick((colours if np.ptp(colours, axis=1).any() else colours[:, 0])[indices], planes, url, indices)
    bits = max(component.bits for component in frame.format.components)
    grey = len(frame.format.components) < 3
    try:
        if frame.colorspace == YCGCO and is_yuv(frame):
            pixels = _from_ycgco(frame, bits)
        else:
            kind = (("rgb24", "rgb48le"), ("gray", "gray16le"))[grey][bits > 8]
            pixels = frame.to_ndarray(format=kind, threads=threads)
    except av.FFmpegError as error:
        raise InputError(
            f"{url} is in a colour space that FFmpeg cannot convert ({frame.format.name}, matrix {frame.colorspace}); "
            "export it as BT.709 or RGB."
        ) from error
    if planes.nodata is None or bits <= 8 or (bits == 16 and not is_yuv(frame)):
        return pick(pixels, planes, url)
    if not grey or bits > 16:
        raise InputError(f"{url} has {bits}-bit pixels, whose stored values --nodata cannot name; use --mask.")
    return pick(pixels, planes, url, frame.to_ndarray(format=f"gray{bits}le"), bits)


def _from_ycgco(frame: av.VideoFrame, bits: int) -> np.ndarray:
    """ITU-T H.273. swscale only brings the chroma to full size, for which the matrix does not matter."""
    frame.colorspace = UNSPECIFIED
    whole = frame.reformat(format=f"yuv444p{bits}le" if bits > 8 else "yuv444p")
    frame.colorspace = YCGCO
    kind = np.dtype("<u2" if bits > 8 else "u1")
    luma, green, orange = (
        np.frombuffer(bytes(plane), kind).reshape(whole.height, -1)[:, : whole.width].astype(np.float32)
        for plane in whole.planes
    )
    green, orange = green - 2 ** (bits - 1), orange - 2 ** (bits - 1)
    rgb = np.dstack([luma - green + orange, luma + green, luma - green - orange])
    shares = rgb / (2**bits - 1) if frame.color_range == FULL_RANGE else (rgb / 2 ** (bits - 8) - 16) / 219
    return np.rint(shares.clip(0, 1) * np.iinfo(kind).max).astype(kind)
