"""From what the user names (files, folders, patterns, URLs) to clips."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tacitflow import storage
from tacitflow.footage.clip import Clip
from tacitflow.footage.images import Images
from tacitflow.footage.names import natural_order, sequences
from tacitflow.footage.opening import is_footage, is_one_image, open_file
from tacitflow.footage.planes import Planes
from tacitflow.footage.results import without_results
from tacitflow.utils.errors import InputError

MAX_DEPTH = 4  # of folders below one that is named
FILES_OPENED = 64  # of those that are named alike, to see whether all are single frames


def find_clips(inputs: Sequence[str], planes: Planes) -> list[Clip]:
    """Every clip of two frames or more, each with a name of its own. Just two image files are a pair, as ordered."""
    if len(inputs) == 2 and all(storage.is_file(url) and is_one_image(url, planes) for url in inputs):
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
        yield from without_results(_files_below(storage.absolute(name), MAX_DEPTH))
    elif matches := storage.matching(name):
        for url in without_results(sorted(matches, key=natural_order)):
            yield from [url] * is_footage(url) if storage.is_file(url) else _files(url)
    else:
        raise InputError(f"{name} does not exist.")


def _files_below(folder: str, depth: int) -> Iterator[str]:
    listing = storage.listing(folder)
    yield from (storage.join(folder, name) for name in sorted(listing.files, key=natural_order) if is_footage(name))
    if depth and not {"run.json", "segments.json"} & set(listing.files):  # the pictures in those are not footage
        for child in sorted(listing.folders, key=natural_order):
            yield from _files_below(storage.join(folder, child), depth - 1)


def _clips_in(folder: str, urls: list[str], planes: Planes) -> Iterator[Clip]:
    families = defaultdict(list)
    for url in urls:
        families[tuple(natural_order(url)[::2])].append(url)
    frames = {url for family in families.values() for url in _single_frames(family, planes)}
    yield from (clip for url in urls if url not in frames for clip in open_file(url, planes))
    yield from sequences(storage.name(folder), [url for url in urls if url in frames], planes)


def _single_frames(family: list[str], planes: Planes) -> list[str]:
    """Opening each of thousands of frames would be slow. `Images` refuses a stack that hides among them."""
    sample = {*family[:: -(-len(family) // FILES_OPENED)], family[-1]}
    if all(is_one_image(url, planes) for url in family if url in sample):
        return family
    return [url for url in family if is_one_image(url, planes)]


def _named_apart(clips: list[Clip]) -> list[Clip]:
    counts = Counter(clip.name.lower() for clip in clips)
    for place, clip in enumerate(clips):
        if counts[clip.name.lower()] > 1:
            clip.name = f"{clip.name}_{place}"
    return clips
