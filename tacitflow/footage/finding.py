"""From what the user names (files, folders, patterns, URLs) to clips."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tacitflow import storage
from tacitflow.footage.clip import Clip
from tacitflow.footage.images import Images
from tacitflow.footage.names import natural_order, sequences
from tacitflow.footage.planes import Planes
from tacitflow.footage.stack import TIFF_SUFFIXES, Stack, open_stacks
from tacitflow.footage.video import VIDEO_SUFFIXES, Video
from tacitflow.formats.frames import FRAME_SUFFIXES
from tacitflow.utils.errors import InputError

MAX_DEPTH = 4  # of folders below one that is named
IMAGE_SUFFIXES = (*FRAME_SUFFIXES, *TIFF_SUFFIXES)


def find_clips(inputs: Sequence[str], planes: Planes) -> list[Clip]:
    """Every clip of two frames or more, each with a name of its own. Just two image files are a pair, as ordered."""
    if len(inputs) == 2 and all(_is_one_image(url, planes) for url in inputs):
        return [Images(storage.stem(inputs[0]), inputs, planes)]
    folders: dict[str, dict[str, None]] = defaultdict(dict)
    for name in inputs:
        files = list(_files(name))
        if not files:
            raise InputError(f"{name} holds no video, TIFF stack or frames.")
        for url in files:
            folders[storage.parent(url)][url] = None
    clips = [clip for folder, urls in folders.items() for clip in _clips_in(folder, list(urls), planes)]
    if not any(len(clip) > 1 for clip in clips):
        raise InputError(f"Flow needs two frames in a row, and there are none in {', '.join(inputs[:3])}.")
    return _named_apart([clip for clip in clips if len(clip) > 1])


def _files(name: str) -> Iterator[str]:
    """A name that exists is never read as a pattern."""
    if storage.is_file(name):
        yield storage.absolute(name)
    elif storage.exists(name):
        yield from _files_below(storage.absolute(name), MAX_DEPTH)
    elif matches := storage.matching(name):
        for url in sorted(matches, key=natural_order):
            yield from [url] * _is_footage(url) if storage.is_file(url) else _files_below(url, MAX_DEPTH)
    else:
        raise InputError(f"{name} does not exist.")


def _files_below(folder: str, depth: int) -> Iterator[str]:
    listing = storage.listing(folder)
    yield from (storage.join(folder, name) for name in sorted(listing.files, key=natural_order) if _is_footage(name))
    if depth and not {"run.json", "segments.json"} & set(listing.files):  # the pictures in those are not footage
        for child in sorted(listing.folders, key=natural_order):
            yield from _files_below(storage.join(folder, child), depth - 1)


def _is_footage(url: str) -> bool:
    return storage.suffix(url) in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)


def _is_one_image(url: str, planes: Planes) -> bool:
    if storage.suffix(url) not in IMAGE_SUFFIXES or not storage.is_file(url):
        return False
    return storage.suffix(url) not in TIFF_SUFFIXES or len(Stack(url, planes)) == 1


def _clips_in(folder: str, urls: list[str], planes: Planes) -> Iterator[Clip]:
    yield from (Video(url) for url in urls if storage.suffix(url) not in IMAGE_SUFFIXES)
    images = [url for url in urls if storage.suffix(url) in IMAGE_SUFFIXES]
    # Opening each of thousands of TIFF frames would be slow, so one file speaks for those that are named like it.
    is_stack: dict[tuple[object, ...], bool] = {}
    frames = []
    for url in images:
        family = tuple(natural_order(url)[::2])
        if family not in is_stack:
            is_stack[family] = not _is_one_image(url, planes)
        if is_stack[family]:
            yield from open_stacks(url, planes)
        else:
            frames.append(url)
    yield from sequences(storage.name(folder), frames, planes)


def _named_apart(clips: list[Clip]) -> list[Clip]:
    counts = Counter(clip.name.lower() for clip in clips)
    for place, clip in enumerate(clips):
        if counts[clip.name.lower()] > 1:
            clip.name = f"{clip.name}_{place}"
    return clips
