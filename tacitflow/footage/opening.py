"""The kinds of file that are footage, and from one such file to its clips."""

from tacitflow import storage
from tacitflow.footage.clip import Clip
from tacitflow.footage.image_files import ANIMATION_SUFFIXES, Animation, is_animation
from tacitflow.footage.planes import Planes
from tacitflow.footage.stack import TIFF_SUFFIXES, Stack, open_stacks
from tacitflow.footage.video import VIDEO_SUFFIXES, Video
from tacitflow.formats.frames import FRAME_SUFFIXES

IMAGE_SUFFIXES = (*FRAME_SUFFIXES, *ANIMATION_SUFFIXES, *TIFF_SUFFIXES)  # of files that may hold a single frame


def is_footage(url: str) -> bool:
    return storage.suffix(url) in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)


def is_one_image(url: str, planes: Planes) -> bool:
    """Whether a file is a single frame, which `Images` reads."""
    if storage.suffix(url) in TIFF_SUFFIXES:
        return len(Stack(url, planes)) == 1
    return storage.suffix(url) in IMAGE_SUFFIXES and not is_animation(url)


def open_file(url: str, planes: Planes) -> list[Clip]:
    """The clips of a file that is not one image."""
    if storage.suffix(url) in TIFF_SUFFIXES:
        return [*open_stacks(url, planes)]
    return [Animation(url, planes) if storage.suffix(url) in ANIMATION_SUFFIXES else Video(url, planes)]
