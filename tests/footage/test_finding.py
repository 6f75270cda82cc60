import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from tacitflow import storage
from tacitflow.utils.errors import InputError
from tests.clips import all_frames, clips_of, panning, write_frames, write_mp4


def pairs_named(folder, names):
    write_frames(folder, panning(len(names), (8, 8)), names)
    return [
        tuple(Path(clip.urls[place]).stem for place in (start, start + 1))
        for clip in clips_of(folder)
        for start in clip.starts(1)
    ]


def test_natural_order_in_any_case_and_without_strays(tmp_path):
    frames = panning(11)
    folder = write_frames(tmp_path / "my frames [é]", frames, [f"f{n}.{'PNG' if n % 3 else 'png'}" for n in range(11)])
    for stray in ("Thumbs.db", ".DS_Store", "._f1.png", "notes.txt"):
        (folder / stray).write_bytes(b"stray")
    write_frames(folder, frames[:1], ["mask.png"])
    (clip,) = clips_of(folder)
    np.testing.assert_array_equal(all_frames(clip), frames)


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        ("1 2 3 7 8", "1-2 2-3 7-8"),
        ("f10 f20 f30", "f10-f20 f20-f30"),
        ("cat1 cat2 dog3 dog4", "cat1-cat2 dog3-dog4"),
        ("000_10 000_11 001_10 001_11", "000_10-000_11 001_10-001_11"),
        ("t1_c1 t1_c2 t2_c1 t2_c2", "t1_c1-t2_c1 t1_c2-t2_c2"),
        ("exp1_a exp1_b exp2_a exp2_b", "exp1_a-exp1_b exp2_a-exp2_b"),
        ("1_1000 2_1033 3_1067", "1_1000-2_1033 2_1033-3_1067"),
        ("1000 1033 1067 1100", "1000-1033 1033-1067 1067-1100"),
        ("left right", "left-right"),
    ],
)
def test_no_pair_spans_two_clips_or_a_gap(tmp_path, names, pairs):
    found = pairs_named(tmp_path, [f"{name}.png" for name in names.split()])
    assert found == [tuple(pair.split("-")) for pair in pairs.split()]


def test_a_frame_in_two_formats_is_ambiguous(tmp_path):
    with pytest.raises(InputError, match="are the same frame"):
        pairs_named(tmp_path, ["1.png", "1.jpg", "2.png"])
    assert len(clips_of(tmp_path / "*.png")[0]) == 2


def test_a_folder_of_clips_of_all_kinds(tmp_path):
    write_frames(tmp_path / "day1/take", panning(2))
    write_frames(tmp_path / "day2/take", panning(3, (40, 40)))
    write_frames(tmp_path / "single", panning(1))
    write_mp4(tmp_path / "video.mp4", panning(4))
    clips = clips_of(tmp_path)
    assert sorted(map(len, clips)) == [2, 3, 4]
    assert len({clip.name for clip in clips}) == 3
    assert list(map(len, clips_of(tmp_path / "day*"))) == [2, 3]


def test_a_link_beside_its_folder_counts_once(tmp_path):
    (tmp_path / "latest").symlink_to(write_frames(tmp_path / "day1", panning(2)))
    assert len(clips_of(tmp_path)) == 1


def test_two_images_are_paired_as_given(tmp_path):
    frames = panning(2)
    write_frames(tmp_path, frames)
    np.testing.assert_array_equal(all_frames(clips_of(tmp_path / "f1.png", tmp_path / "f0.png")[0]), frames[::-1])


@pytest.mark.parametrize(
    ("named", "order"),
    [
        ("unloaded f1 f2 f10", "unloaded f1 f2 f10"),
        ("unloaded f1 f10 f2", "unloaded f1 f2 f10"),  # as a shell expands f*
        ("unloaded f*", "unloaded f1 f2 f10"),
        ("f1 unloaded f2", "f1 unloaded f2"),
        ("f10 f2 f1", "f10 f2 f1"),
    ],
)
def test_files_that_are_named_one_by_one_are_all_used_in_that_order(tmp_path, named, order):
    write_frames(tmp_path, panning(4, (8, 8)), ["unloaded.png", "f1.png", "f2.png", "f10.png"])
    (clip,) = clips_of(*(tmp_path / f"{name}.png" for name in named.split()))
    assert [clip.frame_name(place) for place in range(len(clip))] == order.split()


def test_a_lone_frame_beside_a_series_of_its_size_is_not_dropped(tmp_path):
    write_frames(write_frames(tmp_path, panning(3, (8, 8)), "s3-{}.png"), panning(1, (9, 9)), ["setup.png"])
    assert len(clips_of(tmp_path)[0]) == 3
    with pytest.raises(InputError, match=r"s3 Reference\.png has the size of the frames beside it"):
        clips_of(write_frames(tmp_path, panning(1, (8, 8)), ["s3 Reference.png"]))


def test_missing_footage_is_named(tmp_path):
    with pytest.raises(InputError, match=f"{tmp_path} holds no video"):
        clips_of(tmp_path)
    with pytest.raises(InputError, match="absent does not exist"):
        clips_of(tmp_path / "absent")
    with pytest.raises(InputError, match="two frames in a row"):
        clips_of(write_frames(tmp_path, panning(1)))


def test_footage_in_a_bucket(tmp_path, bucket):
    write_mp4(write_frames(tmp_path, panning(3)) / "video.mp4", panning(4))
    for path in tmp_path.iterdir():
        storage.write(f"{bucket}/clips/{path.name}", path.read_bytes())
    for remote, local in zip(clips_of(f"{bucket}/clips"), clips_of(tmp_path), strict=True):
        np.testing.assert_array_equal(all_frames(remote), all_frames(local))


def test_a_video_on_a_web_server_that_cannot_seek(tmp_path):
    path = write_mp4(tmp_path / "my clip.mp4", panning(4))
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (clip,) = clips_of(f"http://127.0.0.1:{server.server_port}/my%20clip.mp4?download=1")
        frames = all_frames(clip)
        server.shutdown()
    assert clip.name == "my clip"
    np.testing.assert_array_equal(frames, all_frames(clips_of(path)[0]))
