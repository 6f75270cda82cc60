"""Files by path or URL, through fsspec. Names are literal, except in `matching`."""

import os
import posixpath
import re
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote, urlsplit

import fsspec
from fsspec.implementations.local import LocalFileSystem

from tacitflow.storage.watched import watched
from tacitflow.utils.errors import InputError

LASTING = (FileNotFoundError, PermissionError, IsADirectoryError)  # a store's answers; all else may pass

name = posixpath.basename
parent = posixpath.dirname
join = posixpath.join


@dataclass(frozen=True)
class Listing:
    """What a folder holds, by name and in order, less hidden entries such as `.DS_Store` and `._frame.png`."""

    folders: list[str] = field(default_factory=list)
    files: dict[str, int] = field(default_factory=dict)  # name -> bytes
    stamps: dict[str, str] = field(default_factory=dict, compare=False)  # name -> its `stamp`
    md5: dict[str, str] = field(default_factory=dict, compare=False)  # name -> its digest, if the store lists that


class Outage(InputError):
    """A store that fails or does not answer. The file may well be whole, so this is no reason to leave it out."""


def resolve(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """As `fsspec.url_to_fs`, which takes every `::` for a chain of file systems, also in a local name."""
    first, chained, rest = url.partition("::")
    is_chain = first in fsspec.available_protocols() and rest.startswith("/")  # such as simplecache::/data
    if chained and (url.startswith("file://") or not ("://" in url or is_chain)):
        return LocalFileSystem(), Path(url.removeprefix("file://")).expanduser().absolute().as_posix()
    fs, path = fsspec.url_to_fs(url)
    if fs.async_impl:  # another process may write or replace a file at any time, so no listing is kept
        fs.dircache.use_listings_cache = False
        fs.dircache.clear()
    return fs, path


@contextmanager
def _open(url: str, verb: str = "read") -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
    fs = None
    try:
        fs, path = resolve(url)
        yield fs, path
    except Exception as error:  # each store has exceptions of its own
        failure = _explained(error, url, verb, fs)
        raise failure from failure.__cause__


def _explained(error: BaseException, url: str, verb: str, fs: fsspec.AbstractFileSystem | None) -> InputError:
    if _is_web(url) and error.__cause__ and getattr(error.__cause__, "status", None) != 404:
        error = error.__cause__  # fsspec reports any failure of a web server as a missing file
    reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
    if isinstance(error, ImportError) and url.startswith("s3://"):
        reason = "install tacitflow's s3 extra"
    if isinstance(error, FileNotFoundError) and verb == "read":
        failure = InputError(f"{url} does not exist.")
    else:
        kind = Outage if fs and fs.async_impl and not isinstance(error, LASTING) else InputError
        failure = kind(f"Cannot {verb} {url}: {reason.rstrip('.')}.")
    failure.__cause__ = error
    return failure


def _is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def stem(url: str) -> str:
    return _split_name(url)[0]


def suffix(url: str) -> str:
    """In lower case, with its dot."""
    return _split_name(url)[1].lower()


def _split_name(url: str) -> tuple[str, str]:
    if not url.startswith("file://"):  # in a chain such as zip://cells.tif::all.zip, the first path names the file
        url = next((link for link in url.split("::") if link.partition("://")[2]), url)
    return posixpath.splitext(name(unquote(urlsplit(url).path) if _is_web(url) else url))


def is_local(url: str) -> bool:
    with _open(url, "open") as (fs, _):
        return isinstance(fs, LocalFileSystem)


def is_object_store(url: str) -> bool:
    """Whether any range of a file's bytes can be fetched, at the cost of a request."""
    with _open(url, "open") as (fs, _):
        return fs.async_impl and not _is_web(url)


def absolute(url: str) -> str:
    """The same place, named so that it does not depend on the working folder."""
    with _open(url, "open") as (fs, path):
        return posixpath.normpath(path) if isinstance(fs, LocalFileSystem) else url.rstrip("/")


def is_file(url: str) -> bool:
    with _open(url) as (fs, path):
        if not fs.async_impl:
            return fs.isfile(path)
    try:
        with _open(url) as (fs, path):
            return fs.info(path)["type"] == "file"
    except Outage:  # which `isfile` would pass over
        raise
    except InputError:
        return False


def size(url: str) -> int:
    with _open(url) as (fs, path):
        return fs.size(path)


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
            found.stamps[name(full_name)] = _stamp(entry)
            if re.fullmatch("[0-9a-f]{32}", tag := str(entry.get("ETag")).strip('"')):  # unless it was sent in parts
                found.md5[name(full_name)] = tag
    return found


def hidden(url: str, beginning: str = ".") -> list[str]:
    """The files and folders in a folder that `listing` leaves out."""
    with _open(url, "list") as (fs, path):
        fs.invalidate_cache(path)
        names = [name(each.rstrip("/")) for each in fs.ls(path, detail=False)] if fs.isdir(path) else []
    return [join(url, each) for each in sorted(names) if each.startswith(beginning)]


def stamp(url: str) -> str:
    """It changes when the file does."""
    with _open(url) as (fs, path):
        return _stamp(fs.info(path))


def _stamp(info: dict[str, Any]) -> str:
    return " ".join(str(info.get(key)) for key in ("size", "mtime", "ETag", "etag"))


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
    with file, watched(file, name(path), lambda error: _explained(error, url, "read", fs)) as own:
        yield own


def local_copy(url: str) -> str:
    """The path of a local file, or of a temporary copy that is fetched once in each process."""
    with _open(url) as (fs, path):
        if isinstance(fs, LocalFileSystem):
            return path
        with fsspec.filesystem("simplecache", fs=fs).open(path, "rb") as file:
            return file.name


@contextmanager
def writing(url: str) -> Iterator[Path]:
    """A local draft, for a file too large to hold in memory. It takes its place once the block has ended well."""
    local, mark = is_local(url), f".part-{socket.gethostname()}-"
    with _open(url, "write") as (fs, path):
        if local:
            fs.makedirs(parent(path), exist_ok=True)
            _remove_abandoned(parent(path), mark)
        drafts = tempfile.TemporaryDirectory(prefix=f"{mark}{os.getpid()}-", dir=parent(path) if local else None)
    with drafts:
        draft = Path(drafts.name, name(path))
        try:
            yield draft
        except BrokenPipeError:  # of the terminal
            raise
        except OSError as error:
            raise _explained(error, url if local else f"a draft of {url} in {draft.parent}", "write", None) from error
        move_in(draft, url)


def _remove_abandoned(folder: str, mark: str) -> None:
    """The drafts of this machine's processes that were killed. On Windows, signal 0 would not be a mere question."""
    for drafts in hidden(folder, mark) if os.name == "posix" else ():
        with suppress(ValueError, OverflowError, PermissionError):
            try:
                os.kill(int(name(drafts).removeprefix(mark).partition("-")[0]), 0)
            except ProcessLookupError:
                shutil.rmtree(drafts, ignore_errors=True)


def move_in(draft: Path, url: str) -> None:
    """Let a finished local file take a place, all at once. A draft that is uploaded stays where it is."""
    with _open(url, "write") as (fs, path):
        if not isinstance(fs, LocalFileSystem):
            fs.put_file(str(draft), path)
            return
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        fs.makedirs(parent(path), exist_ok=True)
        if draft.stat().st_dev != os.stat(parent(path)).st_dev:  # a link has led to another disk
            draft = shutil.copyfile(draft, Path(parent(path), f".{name(path)}.part"))
        os.replace(draft, path)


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


def remove_folder(url: str) -> None:
    with _open(url, "remove") as (fs, path), suppress(FileNotFoundError):
        # `rm` would read the name as a pattern.
        shutil.rmtree(path) if isinstance(fs, LocalFileSystem) else list(map(fs.rm_file, fs.find(path)))


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tacitflow").expanduser()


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
