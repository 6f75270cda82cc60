"""FlyingChairs."""

from functools import partial

from tacitflow import storage
from tacitflow.datasets.pairs import FilePair, read_plain_truth
from tacitflow.datasets.sources.layouts import CHAIRS_FRAME
from tacitflow.datasets.sources.numbered import by_stem
from tacitflow.formats.flow_files import FLOW_SUFFIXES
from tacitflow.formats.frames import FRAME_SUFFIXES
from tacitflow.utils.errors import InputError

SPLIT_FILES = ("FlyingChairs_train_val.txt", "chairs_split.txt")  # the authors' name, and RAFT's
LEVELS_UP = 3  # RAFT keeps its file above datasets/FlyingChairs_release/data


def chairs_pairs(root: str, training: bool) -> tuple[list[FilePair], str | None]:
    """The training or the validation pairs, and the file that splits them. Without one, every pair is both."""
    folder = storage.join(root, "data") if storage.exists(storage.join(root, "data")) else root
    listing = storage.listing(folder)
    frames, flows = (by_stem(folder, suffixes, listing) for suffixes in (FRAME_SUFFIXES, FLOW_SUFFIXES))
    numbers = sorted(frame[1] for frame in map(CHAIRS_FRAME.fullmatch, frames) if frame)
    numbers = [number for number in numbers if f"{number}_img2" in frames]
    if split := _find_split(folder) if numbers else None:
        marks = _read_split(split, max(map(int, numbers)))
        numbers = [number for number in numbers if marks[int(number) - 1] == ("1" if training else "2")]
    pairs = []
    for number in numbers:
        truth = partial(read_plain_truth, url) if (url := flows.get(f"{number}_flow")) else None
        pairs.append(FilePair(frames[f"{number}_img1"], frames[f"{number}_img2"], truth))
    return pairs, split


def _find_split(folder: str) -> str | None:
    for _ in range(LEVELS_UP + 1):
        if found := next(filter(storage.is_file, (storage.join(folder, name) for name in SPLIT_FILES)), None):
            return found
        if (folder := storage.parent(folder)).endswith(":"):  # above a bucket
            break
    return None


def _read_split(url: str, count: int) -> list[str]:
    marks = storage.read(url).decode("utf-8-sig", errors="replace").split()
    if len(marks) < count or set(marks) - {"1", "2"}:
        raise InputError(f"{url} must be UTF-8 text with a 1 or a 2 on a line for each of the {count} pairs.")
    return marks
