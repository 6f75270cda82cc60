"""Files by path or URL, through fsspec. Names are literal, except in `matching`."""

import os
import posixpath
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote, urlsplit

import fsspec
from fsspec.implementations.local import LocalFileSystem

from tacitflow.utils.errors import InputError

name = posixpath.basename
parent = posixpath.dirname
join = posixpath.join


@dataclass(frozen=True)
class Listing:
    """What a folder holds, by name and in order, less hidden entries such as `.DS_Store` and `._frame.png`."""

    folders: list[str] = field(default_factory=list)
    files: dict[str, int] = field(default_factory=dict)  # name -> bytes


@contextmanager
def _open(url: str, verb: str = "read") -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
    try:
        yield fsspec.url_to_fs(url)
    except Exception as error:  # each store has exceptions of its own
        reason = getattr(error, "strerror", None) or error
        if isinstance(error, FileNotFoundError) and verb == "read":
            raise InputError(f"{url} does not exist.") from error
        if isinstance(error, ImportError) and url.startswith("s3://"):
            reason = "install tacitflow's s3 extra"
        raise InputError(f"Cannot {verb} {url}: {str(reason).rstrip('.')}.") from error


def _is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def stem(url: str) -> str:
    return _split_name(url)[0]


def suffix(url: str) -> str:
    """In lower case, with its dot."""
    return _split_name(url)[1].lower()


def _split_name(url: str) -> tuple[str, str]:
    return posixpath.splitext(name(unquote(urlsplit(url).path) if _is_web(url) else url))


def is_local(url: str) -> bool:
    with _open(url, "open") as (fs, _):
        return isinstance(fs, LocalFileSystem)


def absolute(url: str) -> str:
    """The same place, named so that it does not depend on the working folder."""
    with _open(url, "open") as (fs, path):
        return posixpath.normpath(path) if isinstance(fs, LocalFileSystem) else url.rstrip("/")


def is_file(url: str) -> bool:
    with _open(url) as (fs, path):
        return fs.isfile(path)


def exists(url: str) -> bool:
    with _open(url) as (fs, path):
        return fs.exists(path)


def listing(url: str) -> Listing:
    """The entries of a folder; none if it is absent."""
    with _open(url, "list") as (fs, path):
        fs.invalidate_cache(path)
        try:
            entries = fs.ls(path, detail=True)
        except (FileNotFoundError, NotADirectoryError):
            entries = []
        # A listing describes a link itself, and `info` what it leads to.
        links = [entry["name"] for entry in entries if entry.get("islink")]
        entries = [entry for entry in entries if not entry.get("islink")] + list(map(fs.info, filter(fs.exists, links)))
    found = Listing()
    for entry in sorted(entries, key=lambda entry: entry["name"]):
        full_name = entry["name"].rstrip("/")
        if full_name == path.rstrip("/") or name(full_name).startswith("."):
            continue
        if entry["type"] == "directory":
            found.folders.append(name(full_name))
        else:
            found.files[name(full_name)] = entry["size"]
    return found


def matching(pattern: str) -> list[str]:
    """The files and folders that a glob pattern names, less hidden ones."""
    with _open(pattern, "list") as (fs, path):
        found = [each for each in fs.glob(path) if not name(each).startswith(".")]
        return found if isinstance(fs, LocalFileSystem) else list(map(fs.unstrip_protocol, found))


@contextmanager
def reading(url: str) -> Iterator[BinaryIO]:
    """A file that can seek. Not every web server can, so from those it is a temporary copy, fetched once."""
    with _open(url) as (fs, path):
        file = (fsspec.filesystem("simplecache", target_protocol="http") if _is_web(url) else fs).open(path, "rb")
    with file:
        yield file


@contextmanager
def writing(url: str) -> Iterator[Path]:
    """A local draft, for a file too large to hold in memory. It takes its place once the block has ended well."""
    local = is_local(url)
    with _open(url, "write") as (fs, path):
        if local:
            fs.makedirs(parent(path), exist_ok=True)
        drafts = tempfile.TemporaryDirectory(prefix=".part", dir=parent(path) if local else None)
    with drafts:
        draft = Path(drafts.name, name(path))
        yield draft
        with _open(url, "write"):
            os.replace(draft, path) if local else fs.put_file(str(draft), path)


def read(url: str, start: int | None = None, end: int | None = None) -> bytes:
    with _open(url) as (fs, path):
        return fs.cat_file(path, start=start, end=end)


def write(url: str, content: bytes) -> None:
    """Write a whole file, so that a reader or a crash sees either the old content or the new."""
    with _open(url, "write") as (fs, path):
        if fs.async_impl:  # an object store, where an upload appears all at once
            fs.pipe_file(path, content)
            return
        fs.makedirs(parent(path), exist_ok=True)
        draft = join(parent(path), f".{name(path)}.part")
        try:
            with fs.open(draft, "wb") as file:
                file.write(content)
                if isinstance(fs, LocalFileSystem):
                    file.flush()
                    os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                fs.rm_file(draft)  # on a full disk, it holds the last free bytes
            raise
        fs.mv(draft, path)


def remove(url: str) -> None:
    with _open(url, "remove") as (fs, path), suppress(FileNotFoundError):
        fs.rm_file(path)


def claim_folder(url: str) -> bool:
    """Make a folder unless it exists. Of several processes on one disk, just one succeeds."""
    with _open(url, "make") as (fs, path):
        if not isinstance(fs, LocalFileSystem):
            return not fs.exists(path)
        os.makedirs(parent(path), exist_ok=True)
        try:
            os.mkdir(path)
        except FileExistsError:
            return False
        return True
