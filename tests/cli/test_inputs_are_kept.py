"""No command writes over what it reads, and results do not become frames."""

import shutil

import pytest

from tacitflow.models.weights import BUILT_IN, weights_file
from tests.clips import clips_of, panning, write_frames
from tests.results import contents
from tests.support import write_frame


@pytest.fixture(autouse=True)
def inputs(tmp_path):
    write_frames(tmp_path / "frames", panning(3, (32, 48)))
    write_frames(tmp_path, panning(1, (32, 48))[..., 0].clip(1, 1), ["mask.png"])
    shutil.copy(weights_file(BUILT_IN), tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    ("line", "link", "source"),
    [
        ("predict frames -o out.tif", "out.tif", "frames/f1.png"),
        ("predict frames -o out -f kitti", "out", "frames"),
        ("predict frames -o out.csv --mask mask.png", "out.csv", "mask.png"),
        ("predict frames -o . --backward -m model.safetensors", "f1_backward.flo", "model.safetensors"),
        ("export -o out.onnx -m model.safetensors", "out.onnx", "model.safetensors"),
        ("export -o out.onnx --like frames", "out.onnx", "frames/f2.png"),
        ("submit kitti -o . -m model.safetensors", "kitti2015.zip", "kitti/testing/image_2/000000_10.png"),
    ],
)
def test_an_output_that_leads_to_an_input_is_refused(command, tmp_path, line, link, source):
    for name in ("10", "11"):
        write_frame(tmp_path / f"kitti/testing/image_2/000000_{name}.png")
    (tmp_path / link).symlink_to(source)
    before = contents(tmp_path)
    assert "is one of the inputs" in command(*line.split(), "--overwrite").refusal()
    assert contents(tmp_path) == before


def test_a_report_replaces_no_file_of_its_run(command, tiny):
    run = tiny("--set", "train.epoch_num=1", "--set", "train.stage1=null").folder
    assert "is one of the inputs" in command("report", run, "-o", run / "best.safetensors", "--overwrite").refusal()


def test_a_run_folder_and_a_segment_folder_replace_no_input(command, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/best.safetensors").hardlink_to("model.safetensors")
    assert "holds best" in command("fit", "frames", "-m", "model.safetensors", "--run-dir", "run").refusal()
    line = ("segment", "frames", "-o", "segments", "--segmenter", "classical")
    ids = next(command(*line).folder.rglob("*.png"))
    ids.unlink()
    ids.symlink_to(tmp_path / "frames/f0.png")
    assert "is one of the inputs" in command(*line).refusal()


def test_two_results_of_one_name_are_refused(command, tmp_path):
    write_frames(tmp_path / "odd", panning(3, (32, 48)), ["a.png", "a_backward.png", "b.png"])
    assert "Two results" in command("predict", "odd", "-o", "out", "--backward").refusal()


@pytest.mark.parametrize(("source", "out"), [("frames", "frames"), ("frames", "frames/flow"), ("frames/*", "frames")])
def test_results_among_the_frames_do_not_become_frames(command, tmp_path, source, out):
    line = ("predict", source, "-o", out, "-f", "colour,video", "--max-speed", 2)
    first = contents(command(*line).folder)
    assert [len(clip) for clip in clips_of(source)] == [3]
    assert contents(command(*line, "--resume").folder) == first
    assert "exists" in command(*line).refusal()
