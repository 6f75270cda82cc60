"""Footage flags together, and as they are typed."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.clips import panning, write_frames, write_mp4
from tests.results import rows_of

GREY = panning(8, step=(2, 0))[..., 1]


def table(command, *arguments):
    """Each row's label, if it has one, and u; and what was said on stderr."""
    result = command("predict", *arguments, "-o", "table.csv", "--overwrite")
    assert result.code == 0, result.err
    rows = [row for row in rows_of(Path("table.csv")) if row["note"] != "absent"]
    return [row.get("label") for row in rows], [float(row["mean_u_px_per_frame"]) for row in rows], result.err


def test_a_fill_value_with_an_exponent_is_no_flag(command):
    frames = GREY[:2].astype(np.float32)
    frames[:, :, 40:] = -3.4e38
    tifffile.imwrite("map.tif", frames)
    assert table(command, "map.tif", "--nodata", "-3.4e38")[1] == pytest.approx([2], abs=0.1)


def test_a_fill_that_went_through_float32_matches_its_tag(command):
    frames = GREY[:2].astype(np.float64)
    frames[:, :, 40:] = np.float32(-3.4e38)
    tifffile.imwrite("map.tif", frames, extratags=[(42113, "s", 0, "-3.4e38", True)])
    assert table(command, "map.tif")[1] == pytest.approx([2], abs=0.1)


def test_a_mistyped_fill_value_gets_no_false_advice(command):
    frames = GREY[:2].astype(np.int16)
    frames[:, :, 40:] = -9999
    tifffile.imwrite("map.tif", frames)
    assert "are of one value, far from all others" in table(command, "map.tif", "--nodata", -999)[2]


def test_a_refusal_is_all_that_is_said(command, tmp_path):
    write_frames(tmp_path / "frames", GREY[:2])
    assert command("predict", "frames", "-o", "out", "--uncertainty").err.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "speeds"),
    [
        ("part1.tif --double-frame", [2, 2]),
        ("part1.tif --interleaved 2 --channel 1", [4]),
        ("part1.tif part2.tif --join", [2] * 6),
        ("part*.tif --join", [2] * 6),
    ],
)
def test_flags_for_stacks_settle_that_a_few_planes_are_frames(command, arguments, speeds):
    for name, frames in (("part1.tif", GREY[:4]), ("part2.tif", GREY[4:7])):
        tifffile.imwrite(name, frames, photometric="rgb", planarconfig="separate")  # tifffile's default for these
    _, found, said = table(command, *arguments.split())
    assert found == pytest.approx(speeds, abs=0.2)
    assert "part1.tif is read as 4 grey frames" in said


@pytest.mark.parametrize(
    ("names", "mask"), [("mask.png", "mask.png"), ("m1.png m2.png", "m*.png"), ("masks/1.png masks/2.png", "masks")]
)
def test_masks_among_the_frames_are_not_footage(command, tmp_path, names, mask):
    folder = write_frames(tmp_path / "frames", GREY[:2], ["left.png", "right.png"])
    for name in map(folder.joinpath, names.split()):
        write_frames(name.parent, [np.full_like(GREY[0], 255)], [name.name])
    assert table(command, "frames", "--mask", folder / mask)[1] == pytest.approx([2], abs=0.2)


def test_masks_are_joined_as_the_footage_is(command):
    labels = np.broadcast_to(np.arange(1, 5, dtype=np.uint8)[:, None, None], GREY[:4].shape)
    for part in (0, 1):
        tifffile.imwrite(f"part{part}.tif", GREY[2 * part : 2 * part + 2])
        tifffile.imwrite(f"mask{part}.tif", labels[2 * part : 2 * part + 2])
    assert table(command, "part*.tif", "--join", "--mask", "mask*.tif")[0] == ["1", "2", "3"]


@pytest.mark.parametrize(("frames", "strays"), [("left right", "logo"), ("f1 f2", "f1 f2")])
def test_still_gifs_beside_other_frames_are_left_out(command, tmp_path, frames, strays):
    write_frames(tmp_path / "frames", GREY[:2], [f"{name}.png" for name in frames.split()])
    for name in strays.split():
        Image.fromarray(GREY[7]).save(f"frames/{name}.gif")
    assert table(command, "frames")[1] == pytest.approx([2], abs=0.2)


def test_channels_in_turn_get_a_warning_without_the_flag(command):
    other = panning(3, step=(0, 1), seed=1)[..., 1]
    tifffile.imwrite("both.tif", np.stack([GREY[:3], other], axis=1).reshape(6, *other.shape[1:]))
    assert "add --interleaved 2" in command("predict", "both.tif", "-o", "mixed.csv").err
    assert "add --interleaved 2" in command("evaluate", "both.tif").err
    assert "warning" not in table(command, "both.tif", "--interleaved", 2, "--channel", 0)[2]


@pytest.mark.parametrize(("times", "warned"), [([0, 0.1, 0.2, 0.5], True), ([0, 0.1, 0.5, 0.6], False)])
def test_double_frames_that_are_unequally_far_apart_get_a_warning(command, tmp_path, times, warned):
    write_mp4(tmp_path / "piv.mp4", GREY[:4], times=times)
    assert ("from 100 to 300 ms apart" in (said := table(command, "piv.mp4", "--double-frame")[2])) == warned
    assert ("warning" in said) == warned


def test_a_pattern_that_the_shell_expanded_is_named_as_the_cause(command, tmp_path):
    write_frames(tmp_path, GREY[:4], ["A1.png", "B1.png", "A2.png", "B2.png"])
    result = command("predict", "A1.png", "A2.png", "--pair-with", "B1.png", "B2.png", "-o", "out")
    assert "in quotes" in result.refusal()
