"""What an image file says of itself before it is decoded."""

import io
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.WebPImagePlugin import WebPImageFile

from tacitflow.utils.errors import InputError

READERS: dict[bytes, Callable[[io.BytesIO], ImageFile.ImageFile]] = {
    b"\xff\xd8": JpegImageFile,
    b"\x89PNG": PngImageFile,
    b"P": PpmImageFile,
    b"BM": BmpImageFile,
    b"RIFF": WebPImageFile,
    b"GIF8": GifImageFile,
}
GREY_MODES = ("1", "L", "LA", "I", "I;16", "F")
# What Pillow and tifffile raise for a damaged file.
DAMAGE = (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error, tifffile.TiffFileError)
_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_HEADER = struct.Struct(">16xIIBB")  # width, height, bits, colour type
_PNG_GREY, _PNG_PALETTE = (0, 4), 3
_GIF_HEADER = struct.Struct("<6xHH")  # width, height
_LIMIT_LIFTED = threading.Lock()


class Header(NamedTuple):
    size: tuple[int, int]  # height, width, as stored
    grey: bool = False
    palette: bool = False
    bits: int = 8  # of a PNG file's samples
    orientation: int = 1  # of a WebP file, whose EXIF tag OpenCV 4 ignores


def read_header(content: bytes, url: str) -> Header:
    with refusing_damage(url):
        if content.startswith(_PNG):  # Pillow would refuse a sound picture over a fault in its comments
            width, height, bits, kind = _PNG_HEADER.unpack_from(content)
            return Header((height, width), kind in _PNG_GREY, kind == _PNG_PALETTE, bits)
        if content.startswith(b"GIF8"):  # Pillow may fill a canvas as it opens one
            return Header(_GIF_HEADER.unpack_from(content)[::-1], palette=True)
        if content.startswith((b"II", b"MM")):
            with tifffile.TiffFile(io.BytesIO(content)) as file:
                return Header((file.pages.first.imagelength, file.pages.first.imagewidth))
        image = open_image(content)
        turn = orientation(image) if image.format == "WEBP" else 1
        return Header((image.height, image.width), image.mode in GREY_MODES, image.mode == "P", orientation=turn)


def open_image(content: bytes) -> ImageFile.ImageFile:
    """As `Image.open`, without its limit on size, which is below ours.

    A GIF keeps that limit, because opening one may fill a canvas.
    """
    for start, reader in READERS.items():
        if content.startswith(start):
            with nullcontext() if reader is GifImageFile else _any_size():
                return reader(io.BytesIO(content))
    raise ValueError("unknown format")


@contextmanager
def _any_size() -> Iterator[None]:
    """Some readers check Pillow's limit themselves. It holds for the whole process, so it is put back at once."""
    with _LIMIT_LIFTED:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


@contextmanager
def refusing_damage(url: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (*DAMAGE, Image.DecompressionBombError) as error:
        raise InputError(f"{url} is cut off or is not an image.") from error


def orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Stored pixels as a viewer shows them, for the eight values of the EXIF tag."""
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
