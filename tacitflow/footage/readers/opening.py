"""The kinds of file that are footage, and from one such file to its clips."""

from tacitflow import storage
from tacitflow.footage.clip import Clip
from tacitflow.footage.planes import Planes
from tacitflow.footage.readers.image_files import ANIMATION_SUFFIXES, Animation, is_animation
from tacitflow.footage.readers.stack import STACK_SUFFIXES, TIFF_SUFFIXES
from tacitflow.footage.readers.stack_search import Stacks
from tacitflow.formats.frames import FRAME_SUFFIXES

IMAGE_SUFFIXES = (*FRAME_SUFFIXES, *ANIMATION_SUFFIXES, *TIFF_SUFFIXES, ".npy")  # such a file may be one frame
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv", ".3gp", ".mxf"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".h264", ".h265", ".y4m"),
)


def is_footage(url: str) -> bool:
    return storage.suffix(url) in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)


class Opener:
    """For the files of one search, as several may hold one recording."""

    def __init__(self, planes: Planes, check: bool = True, as_frames: bool = False) -> None:
        self.planes, self.stacks, self.check = planes, Stacks(planes, as_frames), check

    def is_one_image(self, url: str) -> bool:
        """Whether a file is a single frame, which `Images` reads."""
        if storage.suffix(url) in STACK_SUFFIXES:
            return self.stacks.is_one_image(url)
        return storage.suffix(url) in IMAGE_SUFFIXES and not is_animation(url)

    def open_file(self, url: str) -> list[Clip]:
        """The clips of a file that is not one image, unless another file has given them."""
        if storage.suffix(url) in STACK_SUFFIXES:
            return [*self.stacks.clips(url)]
        if storage.suffix(url) in ANIMATION_SUFFIXES:
            return [Animation(url, self.planes)]
        from tacitflow.footage.readers.video import Video  # only a video needs PyAV

        return [Video(url, self.planes, self.check)]


def is_one_image(url: str, planes: Planes) -> bool:
    """For a file by itself. One that may as well be a few grey frames is refused."""
    opener = Opener(planes)
    if is_one := opener.is_one_image(url):
        opener.stacks.report([])
    return is_one
