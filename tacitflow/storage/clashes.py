"""No command writes over what it reads, by whatever name."""

import os
from collections.abc import Hashable, Iterable, Sequence
from functools import cache

from tacitflow import storage
from tacitflow.utils.errors import InputError


def real_place(url: str) -> str:
    """One name for each place: absolute, past every symbolic link, and with the store's usual scheme."""
    if storage.is_local(url):
        return os.path.realpath(storage.resolve(url)[1]).replace(os.sep, "/")
    fs, path = storage.resolve(url)
    return fs.unstrip_protocol(path.rstrip("/"))


def distinct_places(urls: Sequence[str]) -> list[str]:
    """Less the links that lead to the same place as another of them."""
    places: dict[str, str] = {}
    for url in sorted(urls, key=os.path.islink):
        places.setdefault(real_place(url), url)
    kept = set(places.values())
    return [url for url in urls if url in kept]


def check_outputs(outputs: Iterable[str], inputs: Iterable[str]) -> None:
    """Refuse an output that is an input, also through links of any kind, and two outputs that are one file."""
    real_folder = cache(real_place)
    places, targets = set(), {}
    for url in outputs:
        # Writing replaces a link, so of an output's own path only the folders' links lead anywhere.
        place = storage.join(real_folder(storage.parent(url) or "."), storage.name(url))
        if place in places:
            raise InputError(f"Two results would be written to {url}; rename an input, or ask for fewer formats.")
        places.add(place)
        if identity := _identity(url):
            targets[identity] = url
    for url in inputs if targets else ():
        if output := targets.get(_identity(url)):
            same = "" if storage.absolute(url) == storage.absolute(output) else f" ({url})"
            raise InputError(f"{output} is one of the inputs{same}; choose another -o.")


def _identity(url: str) -> Hashable:
    """What all the names of a file share. None for a local file that is absent."""
    if not storage.is_local(url):
        return real_place(url)
    try:
        status = os.stat(storage.resolve(url)[1])
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else real_place(url)  # some network drives number no file
