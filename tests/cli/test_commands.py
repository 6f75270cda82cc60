import json
import zipfile

import numpy as np
import pytest
import torch

import tacitflow
from tacitflow.formats.flow_files import read_flow
from tacitflow.formats.frames import read_frames
from tests.support import PLUGIN, options, validation_lines, write_drive, write_frame


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["evalute"], "did you mean 'evaluate'"),
        (["--nproc", "0"], "at least 1"),
        (["--debug"], "unrecognized arguments"),
        (["--set", "train.lr"], "key.path=value"),
        (["--seed", "-1"], "--seed: seed"),
        (["-c", "base_kiti"], "aug_sintel, base_kitti, base_sintel"),
        (["--device", "tpu"], "no device 'tpu'"),
        (["--plugin", "absent"], "no module or file absent"),
        (["--data", "nowhere://x"], "Cannot open nowhere://x"),
        (["evaluate", "."], "holds no video, TIFF stack or frames"),
        (["evaluate", ".", "--size", "big"], "256x832"),
    ],
)
def test_bad_arguments_get_one_line_and_exit_code_2(command, arguments, complaint):
    assert complaint in command(*arguments).refusal()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_an_absent_gpu_is_named(command):
    assert "no device 'cuda'" in command("--device", "cuda").refusal()


def test_an_output_folder_that_cannot_be_made_is_named(tiny, tmp_path):
    (tmp_path / "file").touch()
    assert "Cannot make" in tiny("--out", "file").refusal()


@pytest.mark.slow
def test_evaluate_repeats_the_figures_of_validation(tiny, command, real_data):
    settings = options('data.validation=["kitti2012"]', "data.test_shape=[64, 192]", "train.epoch_num=1")
    folder = tiny("--data", real_data, *settings).folder
    scores = json.loads(command("evaluate", real_data, "-m", folder, "--json", *PLUGIN).out)
    assert scores["kitti2012"]["pairs"] == 5
    figures = {"step": 3} | {f"val/kitti2012/{name}": x for name, x in scores["kitti2012"].items()}
    assert validation_lines(folder)[3].items() <= figures.items()
    assert scores["kitti2012"]["epe_dis"] < 0.5 * scores["kitti2012"]["epe_zero"]
    table = command("evaluate", real_data / "sintel", "-m", folder, *PLUGIN).out
    assert "sintel_final, 6 pairs: EPE" in table
    assert "epe_unmatched" in table
    assert f"  in {real_data}/sintel\n" in table


def test_evaluate_without_ground_truth_says_so(tiny, command, tmp_path):
    folder = tiny().folder
    (tmp_path / "data").mkdir()
    assert "holds no video" in command("evaluate", "data", "-m", folder, *PLUGIN).refusal()
    write_drive(tmp_path / "data")
    result = command("evaluate", "data", "-m", folder, *PLUGIN)
    assert "no ground truth" in result.err
    assert "kitti_raw, 5 pairs: misfit" in result.out
    for name in ("own/f1.png", "own/f2.png", "apart/frames/f1.png", "apart/frames/f2.png", "apart/flow/f1.png"):
        write_frame(tmp_path / name)
    (tmp_path / "own/f1.flo").touch()
    for frames, flow in (("own", "own/f1.flo"), ("apart/frames", "apart/flow/f1.png")):
        said = command("evaluate", frames, "-m", folder, *PLUGIN).err
        assert f"Flow files such as {tmp_path / flow} fit no" in said
        assert "first,second,flow" in said


def test_submissions_are_laid_out_as_the_sites_want(tiny, command, tmp_path):
    folder = tiny().folder
    submit = ("submit", "data", "-m", folder, "-o", "out", *PLUGIN)
    assert "no test frames" in command(*submit).refusal()
    for camera, kind in (("kitti15/testing/image_2", "jpg"), ("kitti12/testing/image_2", "png")):
        frames = [str(write_frame(tmp_path / f"data/{camera}/000007_{n}.{kind}")) for n in (10, 11)]
    for render in ("clean", "final"):
        for number in (1, 2, 3):
            write_frame(tmp_path / f"data/sintel/test/{render}/wall/frame_{number:04d}.png")

    assert "its site expects 200" in command(*submit).err
    assert zipfile.ZipFile(tmp_path / "out/kitti2015.zip").namelist() == ["flow/000007_10.png"]
    written = read_flow(zipfile.ZipFile(tmp_path / "out/kitti2012.zip").extract("000007_10.png", tmp_path))
    np.testing.assert_allclose(written, tacitflow.load(folder)(*read_frames(*frames)), atol=1 / 127)
    names = sorted(str(path.relative_to(tmp_path / "out/sintel")) for path in (tmp_path / "out").rglob("*.flo"))
    assert names == [f"{render}/wall/frame000{n}.flo" for render in ("clean", "final") for n in (1, 2)]
    assert "--overwrite" in command(*submit).refusal()
    assert command(*submit, "--overwrite").code == 0
    (tmp_path / "data/kitti12").rename(tmp_path / "data/older")
    assert f"{tmp_path}/data/kitti15 and {tmp_path}/data/older both" in command(*submit, "--overwrite").refusal()
