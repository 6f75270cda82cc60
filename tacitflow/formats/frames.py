"""Frames: from files and arrays to H x W x 3 float32 RGB in [0, 1], the one form that the rest sees."""

import cv2
import numpy as np
import torch
from torch import Tensor

from tacitflow import storage
from tacitflow.formats.image_headers import read_header, turned
from tacitflow.storage import read_cache
from tacitflow.utils.errors import InputError

FRAME_SUFFIXES = (".png", ".jpg", ".jpeg", ".ppm", ".pgm", ".bmp", ".tif", ".tiff", ".webp")
RANGE_SLACK = 0.1  # cubic resampling and added noise leave float frames a little outside [0, 1]
MOST_CHANNELS = 4  # RGB and alpha
MAX_PIXELS = 300_000_000  # in a frame; the largest camera sensors have 250 million

Size = tuple[int, int]  # height, width


def check_frame_size(shape: tuple[int, ...], name: str) -> None:
    """Call it with the height and width that a file's header states, before anything is decoded."""
    if int(shape[0]) * int(shape[1]) > MAX_PIXELS:
        raise InputError(
            f"{name} declares a frame of {show_size(shape)} px, over the limit of {MAX_PIXELS // 10**6} megapixels; "
            "it is damaged, or must be cropped or scaled down."
        )


def read_image(url: str, flags: int) -> np.ndarray:
    """An image file as OpenCV decodes it with `flags`."""
    return decode_image(read_cache.read(url), url, flags)


def decode_image(content: bytes, url: str, flags: int) -> np.ndarray:
    header = read_header(content, url)
    check_frame_size(header.size, url)
    try:
        own_turn = cv2.IMREAD_IGNORE_ORIENTATION * (header.orientation != 1)
        image = cv2.imdecode(np.frombuffer(content, np.uint8), flags | own_turn)
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:
            raise
        image = None
    if image is None:
        raise InputError(f"{url} is cut off or is not an image.")
    return np.ascontiguousarray(turned(image, header.orientation))


def read_frames(first: str, second: str) -> tuple[np.ndarray, np.ndarray]:
    """Two image files, upright by their EXIF tags and at their full bit depth."""
    one, two = (read_image(url, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH) for url in (first, second))
    return as_frames(one, two, names=(first, second))


def as_frames(
    first: np.ndarray, second: np.ndarray, names: tuple[str, str] = ("the first frame", "the second frame")
) -> tuple[np.ndarray, np.ndarray]:
    """Two grey or RGB arrays, with or without alpha, as frames of one size."""
    first, second = np.asarray(first), np.asarray(second)
    one, two = to_rgb(first, names[0]), to_rgb(second, names[1])
    if one.shape != two.shape:
        raise InputError(
            f"The frames of a pair must have one size, but {names[0]} is {show_size(one.shape)} "
            f"and {names[1]} is {show_size(two.shape)}."
        )
    return _to_unit_range(one, two, names[0]), _to_unit_range(two, one, names[1])


def to_rgb(image: np.ndarray, name: str) -> np.ndarray:
    """Grey or RGB, with or without alpha, as H x W x 3."""
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim != 3 or image.shape[2] > MOST_CHANNELS or image.size == 0:
        raise InputError(f"A frame must be H x W or H x W x C with 1 to 4 channels, but {name} is {image.shape}.")
    return image[..., :3] if image.shape[2] >= 3 else image[..., :1].repeat(3, axis=2)


def _to_unit_range(image: np.ndarray, partner: np.ndarray, name: str) -> np.ndarray:
    if image.dtype.kind == "u" and image.dtype.itemsize <= 2:
        return np.divide(image, np.iinfo(image.dtype).max, dtype=np.float32, order="C")
    if image.dtype.kind in "iu":  # such a type does not tell the bit depth, so the pair's values do
        image = image / (255 if max(image.max(), partner.max()) <= 255 else 65535)
    if not (np.fmin.reduce(image, axis=None) >= -RANGE_SLACK and np.fmax.reduce(image, axis=None) <= 1 + RANGE_SLACK):
        raise InputError(f"Frames must hold 8-bit or 16-bit integers, or floats in [0, 1], but {name} does not.")
    return image.astype(np.float32, order="C")


def resize_frame(frame: np.ndarray, size: Size) -> np.ndarray:
    """Bilinear, as in the published recipes; by area where that would skip pixels."""
    if frame.shape[:2] == size:
        return frame
    skips = frame.shape[0] > 2 * size[0] or frame.shape[1] > 2 * size[1]
    return cv2.resize(frame, size[::-1], interpolation=cv2.INTER_AREA if skips else cv2.INTER_LINEAR)


def to_tensor(array: np.ndarray) -> Tensor:
    """H x W x C to C x H x W."""
    return torch.from_numpy(np.ascontiguousarray(array.transpose(2, 0, 1)))


def to_array(tensor: Tensor) -> np.ndarray:
    """C x H x W on any device to H x W x C float32."""
    return tensor.detach().float().permute(1, 2, 0).contiguous().cpu().numpy()


def show_size(shape: tuple[int, ...]) -> str:
    return f"{shape[0]} x {shape[1]}"


def write_picture(url: str, picture: np.ndarray) -> None:
    """Save H x W x 3 uint8 RGB, or H x W x 1 grey, in the format that the name ends in."""
    storage.write(url, encode_picture(storage.suffix(url), picture))


def encode_picture(suffix: str, picture: np.ndarray) -> bytes:
    return cv2.imencode(suffix, picture[..., ::-1])[1].tobytes()
