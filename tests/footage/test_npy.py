import numpy as np
import pytest

from tacitflow.utils.errors import InputError
from tests.clips import all_frames, clips_of, write_frames

COLOUR = np.random.default_rng(0).integers(0, 4096, (5, 20, 24, 3), np.uint16)
TIME = COLOUR[..., 0]


def frames_of(*inputs, **planes):
    (clip,) = clips_of(*inputs, **planes)
    return all_frames(clip)


@pytest.mark.parametrize(
    ("stored", "planes", "expected"),
    [
        (TIME, {}, TIME),
        (TIME[:3], {}, TIME[:3]),
        (COLOUR, {}, COLOUR),
        (COLOUR, {"channel": 2}, COLOUR[..., 2]),
        (COLOUR[..., :2], {"channel": 1}, COLOUR[..., 1]),
        (COLOUR[..., :1], {}, TIME),
        (TIME.astype(">f4"), {}, TIME),
        (np.asfortranarray(COLOUR), {}, COLOUR),
        (TIME > 2000, {}, 255 * (TIME > 2000)),
        (TIME.transpose(1, 2, 0), {"axes": "YXT"}, TIME),
        (np.asfortranarray(TIME.transpose(1, 2, 0)), {"axes": "YXT"}, TIME),
        (COLOUR.transpose(0, 3, 1, 2), {"axes": "TSYX"}, COLOUR),
        (COLOUR.transpose(3, 0, 1, 2), {"axes": "ZTYX", "z": "max"}, COLOUR.max(axis=3)),
    ],
)
def test_an_array_is_a_stack(tmp_path, stored, planes, expected):
    np.save(tmp_path / "cells.npy", stored)
    frames = frames_of(tmp_path / "cells.npy", **planes)
    np.testing.assert_array_equal(frames, expected)
    assert frames.dtype.isnative


@pytest.mark.parametrize(
    ("stored", "planes", "words"),
    [
        (np.array([{}, {}]), {}, "type object"),
        (TIME + 1j, {}, "type complex"),
        (np.arange(9), {}, "holds no frames"),
        (COLOUR[..., :2], {}, "2 channels: pick one with --channel"),
        (COLOUR.transpose(0, 3, 1, 2), {}, "--axes"),
        (TIME, {"channel": 0}, "--channel 0 cannot apply"),
        (COLOUR, {"z": 1}, "--z 1 cannot apply"),
    ],
)
def test_refusals(tmp_path, stored, planes, words):
    np.save(tmp_path / "cells.npy", stored)
    with pytest.raises(InputError, match=words):
        clips_of(tmp_path / "cells.npy", **planes)


@pytest.mark.parametrize("length", [0, 50, 1000])
def test_a_cut_off_array_is_named(tmp_path, length):
    np.save(path := tmp_path / "cells.npy", TIME)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"cells\.npy is cut off"):
        clips_of(path)


def test_a_frame_over_the_limit_is_refused(tmp_path):
    np.lib.format.open_memmap(tmp_path / "cells.npy", "w+", np.uint8, (20_000, 20_000))  # a sparse file
    with pytest.raises(InputError, match="over the limit"):
        clips_of(tmp_path / "cells.npy")


def write_strays(folder):
    (folder / "out").mkdir()
    np.save(folder / "times.npy", np.arange(5))
    np.save(folder / "camera.npy", np.eye(3))
    np.save(folder / "notes.npy", np.array([{}]))
    for number in range(4):
        np.save(folder / f"out/f{number}.npy", np.zeros((20, 24, 2), np.float32))
        np.save(folder / f"out/f{number}_uncertainty.npy", np.zeros((20, 24), np.float32))


def test_a_folder_of_arrays_is_a_sequence(tmp_path):
    write_strays(write_frames(tmp_path, TIME[:1], ["preview.png"]))
    for number, frame in enumerate(TIME):
        np.save(tmp_path / f"f{number}.npy", frame)
    np.testing.assert_array_equal(frames_of(tmp_path), TIME)
    np.testing.assert_array_equal(frames_of(tmp_path / "f3.npy", tmp_path / "f1.npy"), TIME[[3, 1]])


def test_arrays_beside_other_footage_are_read_only_by_name(tmp_path, caplog):
    write_strays(write_frames(tmp_path, TIME))
    (tmp_path / "broken.npy").write_bytes(b"?")
    assert clips_of(tmp_path)[0].files == [str(tmp_path / f"f{number}.png") for number in range(5)]
    assert not caplog.text
    np.save(tmp_path / "masks.npy", TIME)
    assert len(clips_of(tmp_path)) == len(clips_of(tmp_path / "*")) == len(clips_of(tmp_path / "m*.npy")) == 1
    assert "masks.npy" in caplog.text


def test_arrays_that_may_each_be_a_colour_frame(tmp_path):
    for number, frame in enumerate(COLOUR):
        np.save(tmp_path / f"f{number}.npy", frame.transpose(2, 0, 1))
    with pytest.raises(InputError, match=r"--axes SYX or --axes TYX"):
        clips_of(tmp_path)
    np.testing.assert_array_equal(frames_of(tmp_path, axes="SYX"), COLOUR)
