import av
import cv2
import numpy as np
import pytest
import tifffile

import tacitflow
from tacitflow.formats.colour_wheel import colour_flow
from tacitflow.formats.flow_files import read_flow
from tests.clips import panning, write_frames, write_mp4, write_video
from tests.results import rows_of

FRAMES = panning(4, (64, 80))
INNER = np.s_[..., 8:-8, 8:-8, :]


@pytest.fixture
def frames(tmp_path):
    return write_frames(tmp_path / "frames", FRAMES)


def flows_in(folder):
    return np.stack([read_flow(str(path)) for path in sorted(folder.glob("*.flo"))])


def assert_moves(flow, by):
    assert np.median(np.linalg.norm(flow[INNER] - by, axis=-1)) < 0.1


@pytest.mark.parametrize(("name", "tolerance"), [("out.flo", 0), ("out.npy", 0), ("out.pfm", 0), ("out.PNG", 1 / 127)])
def test_two_images_give_the_flow_of_the_python_call(command, frames, name, tolerance):
    out = command("predict", frames / "f0.png", frames / "f1.png", "-o", name).folder
    assert_moves(read_flow(str(out)), (2, 1))
    np.testing.assert_allclose(read_flow(str(out)), tacitflow.load()(*FRAMES[:2]), rtol=0, atol=tolerance)


def test_a_video_a_stack_and_a_folder_of_the_same_frames_give_the_same_flow(command, frames, tmp_path):
    tifffile.imwrite(tmp_path / "clip.tif", FRAMES, photometric="rgb")
    write_video(tmp_path / "clip.mkv", FRAMES)
    expected = flows_in(command("predict", frames, "-o", "a").folder)
    assert sorted(path.name for path in (tmp_path / "a").iterdir()) == ["f0.flo", "f1.flo", "f2.flo"]
    for name in ("mkv", "tif"):
        np.testing.assert_array_equal(flows_in(command("predict", f"clip.{name}", "-o", name).folder), expected)


def test_backward_flow_occlusion_and_stride(command, frames):
    out = command("predict", frames, "-o", "out", "--backward", "--occlusion", "--stride", 3).folder
    assert_moves(read_flow(str(out / "f0.flo")), (6, 3))
    assert_moves(read_flow(str(out / "f0_backward.flo")), (-6, -3))
    occluded = cv2.imread(str(out / "f0_occlusion.png"), cv2.IMREAD_UNCHANGED) == 255
    assert occluded[:, -5:].mean() > 0.95
    assert occluded[:-5, :-8].mean() < 0.02


@pytest.mark.parametrize(
    "stored",
    [
        lambda grey: grey.astype(np.uint16) * 16,
        lambda grey: grey.astype(np.uint16) + 30000,
        lambda grey: grey.astype(np.int16) - 128,
        lambda grey: grey.astype(np.float32) * 1e-6,
        lambda grey: grey.astype(np.float64) * 40 - 2000,
    ],
    ids=["12 of 16 bits", "on a pedestal", "signed", "dim float", "large float"],
)
def test_scientific_frames_give_the_flow_of_8_bit_ones(command, tmp_path, stored):
    grey = FRAMES[:2, ..., 1]
    tifffile.imwrite(tmp_path / "cells.tif", stored(grey))
    flow = read_flow(str(command("predict", "cells.tif", "-o", "out.flo").folder))
    np.testing.assert_allclose(flow, tacitflow.load()(*grey), atol=0.01)


def test_hot_and_missing_pixels_do_not_spoil_the_rest(command, tmp_path):
    grey = FRAMES[:2, ..., 1].astype(np.float32)
    grey[:, 20, 20], grey[:, 40, 50] = 60000, np.nan
    tifffile.imwrite(tmp_path / "cells.tif", grey)
    flow = read_flow(str(command("predict", "cells.tif", "-o", "out.flo").folder))
    assert np.argwhere(np.isnan(flow[..., 0])).tolist() == [[40, 50]]
    assert_moves(np.nan_to_num(flow), (2, 1))


def test_measurements_are_in_physical_units_within_the_mask(command, frames, tmp_path):
    mask = np.zeros((64, 80), np.uint8)
    mask[10:50, 10:60] = 1
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    units = ("--pixel-size", "0.5µm", "--frame-interval", 0.1, "--stride", 2, "--mask", "mask.png")
    out = command("predict", frames, "-o", "out", "-f", "tiff,csv", *units).folder

    rows = rows_of(out / "speed.csv")
    assert [(row["name"], row["time_s"]) for row in rows] == [("f0", "0"), ("f1", "0.1")]
    for name, value in {"mean_u": 10, "mean_v": 5, "median_speed": 125**0.5}.items():
        assert [float(row[f"{name}_um_per_s"]) for row in rows] == pytest.approx([value] * 2, abs=0.25)
    with tifffile.TiffFile(out / "flow.tif") as tiff:
        stack, described = tiff.asarray(), tiff.imagej_metadata
        assert (tiff.series[0].axes, stack.dtype, stack.shape) == ("TCYX", np.float32, (2, 3, 64, 80))
        assert (described["unit"], described["finterval"], tiff.pages.first.resolution) == ("um", 0.1, (2, 2))
    assert (np.isfinite(stack[:, :2]) == mask).all()
    assert stack[1, 0][stack[1, 2] == 1].mean() == pytest.approx(float(rows[1]["mean_u_um_per_s"]), rel=1e-4)


def test_the_table_marks_repeats_and_cuts_and_keeps_names_as_text(command, tmp_path):
    frames = np.concatenate([panning(5)[[0, 1, 2, 2, 3, 4]], panning(4, seed=1)])
    result = command("predict", write_frames(tmp_path / "frames", frames, "=f{}.png"), "-o", "speed.csv")
    rows = rows_of(result.folder)
    assert [row["note"] for row in rows] == ["", "", "repeat", "", "", "cut", "", "", ""]
    assert (rows[0]["name"], rows[5]["mean_speed_px_per_frame"]) == ("'=f0", "")
    assert "span a cut" in result.err
    assert "span a cut" in command("predict", "frames", "-o", "flow/").err


def test_a_side_by_side_video_has_the_rate_of_its_source_and_stands_upright(command, tmp_path):
    write_mp4(tmp_path / "phone.mp4", np.rot90(FRAMES, axes=(1, 2)), rate=12, rotation=-90)
    with av.open(str(command("predict", "phone.mp4", "-o", "flow.mp4").folder)) as container:
        assert container.streams.video[0].average_rate == 12
        pictures = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    assert pictures.shape == (3, 64 + 24, 160, 3)
    assert np.abs(pictures[:, :64, :80].astype(int) - FRAMES[:3]).mean() < 12


def test_one_colour_scale_serves_a_whole_clip(command, tmp_path):
    frames = write_frames(tmp_path / "frames", panning(7, (64, 80), (1, 0))[[0, 4, 6, 6]])
    out = command("predict", frames, "-o", "out", "-f", "colour").folder
    paleness = [np.median(cv2.imread(str(out / f"f{n}_colour.png"))[:64].min(axis=-1)) for n in range(3)]
    assert paleness == pytest.approx([0, 128, 255], abs=25)


def test_identical_frames_are_drawn_near_white(command, frames):
    out = command("predict", frames / "f0.png", frames / "f0.png", "-o", "still.jpg").folder
    assert np.percentile(cv2.imread(str(out))[:64], 2) > 225


def test_each_clip_gets_a_folder(command, frames, tmp_path):
    write_mp4(tmp_path / "other.mp4", panning(2))
    out = command("predict", frames, "other.mp4", "-o", "out").folder
    assert [flows_in(out / name).shape for name in ("frames", "other")] == [(3, 64, 80, 2), (1, 48, 64, 2)]


def test_nothing_is_overwritten_unless_asked(command, frames, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/f2.flo").write_text("mine")
    assert "f2.flo exists" in command("predict", frames, "-o", "out").refusal()
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["mine"]
    assert len(flows_in(command("predict", frames, "-o", "out", "--overwrite").folder)) == 3
    assert "one of the inputs" in command("predict", frames, "-o", frames, "-f", "kitti", "--overwrite").refusal()


def test_overwriting_leaves_only_the_new_results_and_the_files_that_are_not_ours(command, frames):
    out = command("predict", frames, "-o", "out", "--backward").folder
    assert command("predict", frames, "-o", "out", "-f", "csv").code == 0
    for name in ("f3.flo", "f2.flo"):
        (out / name).write_text("mine")
    assert command("predict", frames, "-o", "out", "--stride", 3, "--overwrite").code == 0
    assert sorted(path.name for path in out.iterdir()) == ["f0.flo", "f2.flo", "f3.flo", "speed.csv"]


def test_a_legend_lies_beside_the_data(command, frames):
    out = command("predict", frames, "-o", "out", "-f", "colour,arrows,npy", "--max-speed", 3).folder
    colour, arrows = (cv2.imread(str(out / f"f0_{name}.png"))[..., ::-1] for name in ("colour", "arrows"))
    assert np.array_equal(colour[:64], colour_flow(np.load(out / "f0.npy"), 3))
    assert not (arrows[:64] == 255).all(axis=-1).any()
    assert all(picture[64:].min() < 128 < np.median(picture[64:]) for picture in (colour, arrows))


def test_results_go_to_a_bucket(command, frames, bucket, s3_server):
    assert command("predict", frames, "-o", f"{bucket}/flow", "-f", "flo,video").code == 0
    assert_moves(read_flow(f"{bucket}/flow/f2.flo"), (2, 1))
    assert s3_server.cat_file(f"{bucket}/flow/flow.mp4")[4:8] == b"ftyp"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("frames/f0.png small.png -o out", "small.png is 20 x 30"),
        ("frames/f0.png cut.png -o out", "cut.png is cut off"),
        ("frames/f0.png -o out", "two frames in a row"),
        ("empty -o out", "empty holds no video"),
        ("frames -o out.flo", "there are 3 pairs"),
        ("frames -o out.gif", "No format ends in .gif"),
        ("frames -o out -f flow", "'flow' is not one of"),
        ("frames -o out --stride 4", "needs 5 frames"),
        ("frames -o out --mask small.png", "small.png is 20 x 30"),
        ("frames -o out --pixel-size 2mm", "tiff, csv, nc, vectors"),
        ("frames -o out --pixel-size 0,5um", "such as 0.65um"),
        ("frames -o out.csv --frame-interval 3weeks", "such as 200us"),
        ("frames -o out.csv --calibrated", "holds no pixel size and no frame interval"),
        ("frames -o out -m cut.png", "not a weights file"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(command, frames, tmp_path, arguments, complaint):
    write_frames(tmp_path, panning(1, (20, 30)), ["small.png"])
    (tmp_path / "cut.png").write_bytes((frames / "f1.png").read_bytes()[:300])
    (tmp_path / "empty").mkdir()
    assert complaint in command("predict", *arguments.split()).refusal()
    assert not list(tmp_path.glob("out*"))
