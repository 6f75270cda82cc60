import os
import pickle

import diskcache
import fsspec
import pytest

from tacitflow.storage.read_cache import ReadCache, _open


class Planted:
    """Makes a folder when it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.fixture
def url(tmp_path):
    url = f"memory://{tmp_path.name}/frame"
    fsspec.filesystem("memory").pipe(url, b"frame")
    yield url
    fsspec.filesystem("memory").rm(url)


@pytest.mark.parametrize("smallest_file", [0, 10_000], ids=["in a file", "in the database"])
def test_a_planted_pickle_is_replaced_and_never_loaded(tmp_path, url, smallest_file):
    cache, sign = ReadCache(str(tmp_path), 1_000_000, "run", 0.1), tmp_path / "unpickled"
    cache.read(url)
    (database,) = tmp_path.rglob("cache.db")
    with diskcache.Cache(database.parent, disk_min_file_size=smallest_file) as other:
        (key,) = other
        other[key] = Planted(sign)
        other[Planted(sign)] = b"under a pickled key"
    assert len(list(_open(cache.folder, cache.limit))) == 2
    assert cache.read(url) == b"frame"
    fsspec.filesystem("memory").pipe(url, b"changed")
    assert cache.read(url) == b"frame"
    fsspec.filesystem("memory").pipe(url, bytes(2_000_000))
    ReadCache(str(tmp_path), 1_000_000, "another", 0.1).read(url)  # evicts all, the pickled key too
    assert not list(tmp_path.rglob("*.val"))
    assert not sign.exists()
    pickle.loads(pickle.dumps(Planted(sign)))
    assert sign.exists()
