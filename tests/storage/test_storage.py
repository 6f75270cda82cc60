import os
import socket
import subprocess
import sys
import zipfile

import pytest

from tacitflow import storage
from tacitflow.utils.errors import InputError


@pytest.fixture(params=["local", "s3"])
def folder(request, tmp_path):
    return storage.join(str(tmp_path) if request.param == "local" else request.getfixturevalue("bucket"), "a [b] é")


def test_names_are_literal_and_hidden_files_are_left_out(folder):
    for name in ("x[1].png", "x1.png", "._x1.png", "inner/y"):
        storage.write(storage.join(folder, name), b"abc")
    storage.remove(storage.join(folder, "x[1].png"))
    assert storage.listing(folder) == storage.Listing(["inner"], {"x1.png": 3})
    assert storage.read(storage.join(folder, "x1.png"), 1, 99) == b"bc"
    assert storage.listing(storage.join(folder, "absent")) == storage.Listing()
    with pytest.raises(InputError, match="absent does not exist"):
        storage.read(storage.join(folder, "absent"))


def test_a_write_that_fails_leaves_the_old_content(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    storage.write(str(tmp_path / "file"), b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(InputError, match="No space left"):
        storage.write(str(tmp_path / "file"), b"new")
    assert (tmp_path / "file").read_bytes() == b"old"
    assert list(storage.listing(str(tmp_path)).files) == ["file"]


def test_links_count_as_what_they_lead_to(tmp_path):
    storage.write(str(tmp_path / "real/file"), b"abc")
    (tmp_path / "to_folder").symlink_to(tmp_path / "real")
    (tmp_path / "to_file").symlink_to(tmp_path / "real/file")
    (tmp_path / "to_nothing").symlink_to(tmp_path / "absent")
    assert storage.listing(str(tmp_path)) == storage.Listing(["real", "to_folder"], {"to_file": 3})


@pytest.mark.parametrize("folder", ["a::b", "data::1", "file::x", "{here}/s3::zip", "file://{here}/a::b"])
def test_two_colons_are_part_of_a_local_name(tmp_path, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    folder = folder.format(here=tmp_path)
    real = tmp_path / storage.name(folder)
    assert storage.claim_folder(folder)
    storage.write(f"{folder}/x::1", b"abc")
    with storage.writing(f"{folder}/x::2") as draft:
        draft.write_bytes(b"de")
    assert (real / "x::1").read_bytes() == storage.read(f"{folder}/x::1") == b"abc"
    assert storage.listing(folder).files == {"x::1": 3, "x::2": 2}
    assert storage.matching(f"{folder}/*::2") == [str(real / "x::2")]
    assert storage.absolute(folder) == str(real)


def test_a_chain_of_file_systems(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("inner", b"abc")
    for url in (f"zip://inner::{tmp_path}/all.zip", f"zip://inner::file://{tmp_path}/all.zip"):
        assert (storage.read(url), storage.stem(url), storage.suffix(url)) == (b"abc", "inner", "")
    assert storage.read(f"simplecache::{tmp_path}/all.zip", 0, 2) == b"PK"


def test_a_full_disk_under_a_draft_is_one_sentence(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    sentence = r"^Cannot write \S*file: No space left on device\.$"
    with pytest.raises(InputError, match=sentence), storage.writing(str(tmp_path / "file")):
        raise OSError(28, "No space left on device")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_the_draft_of_a_killed_process_is_removed_and_a_living_ones_is_not(tmp_path):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        (tmp_path / f".part-{socket.gethostname()}-{ended.pid}-abc").mkdir()
    with storage.writing(str(tmp_path / "file")) as outer:
        with storage.writing(str(tmp_path / "file")) as inner:
            inner.write_bytes(b"early")
        outer.write_bytes(b"late")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"late"]
