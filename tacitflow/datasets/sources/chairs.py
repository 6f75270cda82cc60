"""FlyingChairs."""

from functools import partial

from tacitflow import storage
from tacitflow.datasets.pairs import FilePair, read_plain_truth
from tacitflow.datasets.sources.layouts import CHAIRS_FRAME
from tacitflow.utils.errors import InputError

SPLIT_FILE = "FlyingChairs_train_val.txt"


def chairs_pairs(root: str, training: bool) -> list[FilePair]:
    """The training or the validation pairs. Without the split file, every pair is both."""
    folder = storage.join(root, "data") if storage.exists(storage.join(root, "data")) else root
    files = storage.listing(folder).files
    stems = [frame[1] for frame in map(CHAIRS_FRAME.fullmatch, files) if frame and f"{frame[1]}_img2.ppm" in files]
    marks = _read_split(folder, max(map(int, stems), default=0))
    pairs = []
    for stem in stems:
        if marks is None or marks[int(stem) - 1] == ("1" if training else "2"):
            path = storage.join(folder, stem)
            truth = partial(read_plain_truth, f"{path}_flow.flo") if f"{stem}_flow.flo" in files else None
            pairs.append(FilePair(f"{path}_img1.ppm", f"{path}_img2.ppm", truth))
    return pairs


def _read_split(folder: str, count: int) -> list[str] | None:
    for url in (storage.join(place, SPLIT_FILE) for place in (folder, storage.parent(folder))):
        if storage.is_file(url):
            marks = storage.read(url).decode("utf-8-sig", errors="replace").split()
            if len(marks) < count or set(marks) - {"1", "2"}:
                raise InputError(f"{url} must be UTF-8 text with a 1 or a 2 on a line for each of the {count} pairs.")
            return marks
    return None
