"""The videos of an archive, from what their containers list. That is kept on the disk for the next run."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from tacitflow import storage
from tacitflow.footage.clip import Clip
from tacitflow.footage.planes import Planes
from tacitflow.utils.console import Meter
from tacitflow.utils.errors import InputError

FOLDER = "video_index_1"  # in the cache; the number rises when a file's entry would change
THREADS = 16  # they mostly wait for a disk or a store

Length = tuple[int, float] | None  # frames, and frames a second; None if the container does not say
Index = dict[str, tuple[str, Length]]  # by URL, with the file's stamp


def open_videos(urls: Sequence[str], planes: Planes, kept_at: str) -> tuple[list[Clip], list[str]]:
    """The clips, and why the other files cannot be opened. Only new or changed files are read."""
    from tacitflow.footage.readers.video import Video
    from tacitflow.footage.readers.video_listed import ListedVideo, listed_length

    files, index, faults = _sizes_and_stamps(urls), _read(kept_at), {}
    index = {url: index[url] for url, (_, stamp) in files.items() if url in index and index[url][0] == stamp}
    new = [url for url in urls if url not in index]

    @contextmanager
    def noting_faults(url: str) -> Iterator[None]:
        try:
            yield
        except storage.Outage:
            raise
        except InputError as error:
            faults[url] = str(error)

    def add(url: str) -> None:
        with noting_faults(url):
            index[url] = files[url][1], listed_length(url, files[url][0])

    if new:
        pool = ThreadPoolExecutor(THREADS, "listing")
        try:
            with Meter("listing the videos", "files", len(new)) as meter:
                for _ in pool.map(add, new):
                    meter.advance_aloud()
        finally:
            pool.shutdown(cancel_futures=True)
            with suppress(InputError), storage.writing(kept_at) as draft:  # a cache that fails only costs time
                draft.write_text(json.dumps(index))
    clips: list[Clip] = []
    unlisted = [url for url in urls if url in index and not index[url][1]]
    with Meter("reading the videos that list no times", "files", len(unlisted), shown=bool(unlisted)) as meter:
        for url in filter(index.__contains__, urls):
            if length := index[url][1]:
                clips.append(ListedVideo(url, files[url][0], *length, planes))
                continue
            with noting_faults(url):
                clips.append(Video(url, planes, check=False))
            meter.advance_aloud()
    return clips, [faults[url] for url in urls if url in faults]


def index_file(inputs: Sequence[str], cache_dir: str | None) -> str:
    folder = Path(cache_dir).expanduser() if cache_dir else storage.cache_folder()
    name = hashlib.sha256(ascii(list(map(storage.absolute, inputs))).encode()).hexdigest()[:32]
    return (folder / FOLDER / f"{name}.json").as_posix()


def _read(url: str) -> Index:
    with suppress(ValueError):  # it is absent or damaged
        return TypeAdapter(Index).validate_python(json.loads(storage.read(url)))
    return {}


def _sizes_and_stamps(urls: Sequence[str]) -> dict[str, tuple[int, str]]:
    """On a store, from one listing of each folder."""
    listing, found = cache(storage.listing), {}
    for url in urls:
        name, own = storage.name(url), listing(storage.parent(url)) if storage.is_object_store(url) else None
        listed = own and name in own.files
        found[url] = (own.files[name], own.stamps[name]) if own and listed else (storage.size(url), storage.stamp(url))
    return found
