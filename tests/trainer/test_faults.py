"""What goes wrong before and during a run."""

import re
import shlex
from contextlib import nullcontext

import pytest
import torch

from tacitflow.models.weights import read_weights
from tacitflow.ops.reference import batched_on_cpu
from tests.clips import panning, write_frames
from tests.support import (
    ADDITIONS,
    PLUGIN,
    SMURF,
    assert_identical,
    checkpoint,
    checkpoint_steps,
    options,
    validation_lines,
    write_drive,
    write_frame,
)

ON_RAW = 'data.train=[{"sets": ["kitti_raw"]}]'


def test_with_no_data_the_message_says_what_to_download(command, tmp_path):
    line = command().refusal()
    for part in ("_sync.zip", "data_scene_flow_multiview.zip", f"{tmp_path}/data/kitti_raw", "--data"):
        assert part in line
    assert "MPI-Sintel-complete.zip" in command("-c", "base_sintel", "--DEBUG").refusal()
    assert f"into {tmp_path}/given;" in command("--set", "data.root_raw=given").refusal()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("order", [("sintel_raw", "scenes"), ("scenes", "sintel_raw")])
def test_an_absent_set_is_named_with_the_option_that_skips_it(tiny, order):
    sets = options(*(f'data.train.{place}.sets=["{name}"]' for place, name in enumerate(order)))
    line = tiny(*sets).refusal()
    assert "no frames of sintel_raw" in line
    assert tiny(*sets, *line.rstrip(".").partition("skip sintel_raw with ")[2].split()).code == 0
    debug = (*sets, "--DEBUG", *options("data.train_shape=[48, 64]", "train.epoch_size=1"))
    debugged = tiny(*debug)
    assert debugged.folder.name.startswith("_DEBUG_")
    assert "complete" in tiny(*debug, "--run-dir", debugged.folder).out
    assert checkpoint_steps(debugged.folder)[-1] == 3
    assert "--DEBUG skips it" in debugged.err


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("train.stage1.train.ot_size=[24, 64]", "train.stage1: ot_size is 24 x 64, which is larger than the 32 x 48"),
        ('data.data_aug={"crop": true, "para_crop": [64, 32]}', "para_crop is 64 x 32, which is larger"),
        ("train.st_cfg.zoom=[0.5, 0.9, 1, 1]", "no view that stays inside"),
        ("train.pretrained_model=absent.pth.tar", "absent.pth.tar does not exist"),
    ],
)
def test_a_fault_of_any_stage_is_found_before_the_first_step(tiny, tmp_path, setting, complaint):
    assert complaint in tiny("--set", setting).refusal()
    assert not list(tmp_path.iterdir())


def test_frames_of_mixed_sizes_need_a_train_shape(tiny, tmp_path):
    write_drive(tmp_path / "data")
    write_drive(tmp_path / "data", drive=1, size=(48, 48))
    assert "set data.train_shape" in tiny("--set", ON_RAW).refusal()
    assert tiny(*options(ON_RAW, "data.train_shape=[32, 32]")).code == 0


def test_data_without_ground_truth_is_validated_without_labels(tiny, tmp_path):
    write_drive(tmp_path / "data")
    result = tiny(*options(ON_RAW, 'data.validation=["kitti2015"]'))
    assert "Found no frames of the validation set kitti2015" in result.err
    names = ("misfit", "misfit_zero", "round_trip", "warp_error", "warp_error_zero", "pairs")
    assert set(validation_lines(result.folder)[12]) == {"step", *(f"val/kitti_raw/{name}" for name in names)}


def test_frames_in_both_sets_are_counted_at_the_start(tiny, tmp_path):
    frames = write_drive(tmp_path / "data/raw")
    write_frame(tmp_path / "data/2015/training/image_2/000000_10.png")
    (tmp_path / "data/2015/training/image_2/000000_11.png").write_bytes(frames[3].read_bytes())
    result = tiny(*options(ON_RAW, 'data.validation=["kitti2015"]'))
    assert "1 of the 2 frames of the validation set kitti2015 are also trained on" in result.err


def test_unreadable_frames_are_skipped_and_counted_until_there_are_too_many(tiny, tmp_path):
    frames = write_drive(tmp_path / "data", count=25)
    frames[0].write_bytes(frames[0].read_bytes()[:200])
    result = tiny("--set", ON_RAW)
    assert result.code == 0
    assert result.err.count(f"Skipped a pair: {frames[0]} is cut off") == 1
    assert "Skipped 2 unreadable pairs of the 50 tried" in result.err
    for frame in frames[1:15]:
        frame.write_bytes(b"")
    assert "pairs were unreadable" in tiny("--set", ON_RAW).refusal()


def test_steps_that_are_not_finite_are_skipped_and_then_stop_the_run(tiny, tmp_path):
    faults = options("trainer=faulty", "train.fault=nan", "train.fault_steps=[2, 8, 9, 10]", "train.max_bad_steps=3")
    result = tiny(*faults, "--run-dir", "run", "--set", "train.keep_checkpoints=1")
    folder = tmp_path / "run"
    assert result.code == 1
    assert "after 3 steps in a row in which the loss is not finite (smoothness)" in result.err
    assert "Stopped at step 10" in (folder / "train.log").read_text()
    assert checkpoint(folder, 3)["optimizer.layers.0.bias/step"] == 2
    weights = {name: value for name, value in checkpoint(folder, 7).items() if name.startswith("model.")}
    assert all(torch.isfinite(value).all() for value in weights.values())
    assert_identical(weights, {name: checkpoint(folder, checkpoint_steps(folder)[-1])[name] for name in weights})


def test_flow_without_bound_stops_the_run(tiny):
    result = tiny("--set", "model.offset=1000")
    assert result.code == 1
    assert "the flow has grown larger than the frame" in result.err.splitlines()[-1]


def test_a_run_that_marks_everything_occluded_says_so_once(tiny):
    assert "count as visible" not in tiny().err
    assert tiny(*options("model.offset=3", "loss.min_visibility=0")).err.count("0% of the pixels count as visible") == 1


def test_a_debug_run_from_random_weights_explains_its_low_visibility_and_one_from_weights_warns(tiny):
    debug = ("--DEBUG", *options("model.offset=3", "data.train_shape=[32, 48]"))
    result = tiny(*debug)
    assert "visible" not in result.err
    assert result.out.count("Low visibility is expected under --DEBUG") == 1
    assert "0% of the pixels count as visible" in tiny(*debug, "-m", result.folder).err


COLLAGES = 'methods.collage={"size": [32, 32], "views": 4, "travel": 0.3, "fluid": 0.2, "objects": 6}'


@pytest.mark.parametrize(("value", "path"), [("nan", nullcontext), ("inf", nullcontext), ("nan", batched_on_cpu)])
@pytest.mark.parametrize(
    "settings", [(COLLAGES,), ADDITIONS, (*SMURF, "train.stage2=null")], ids=["collage", "objects", "smurf"]
)
def test_flow_that_is_not_finite_costs_every_method_only_that_step(tiny, settings, value, path):
    faults = ("trainer=faulty", f"train.fault={value}_flow", "train.fault_steps=[5]", "train.epoch_num=2")
    with path():
        result = tiny(*options(*settings, *faults))
    assert result.code == 0, result.err
    assert re.findall(r"Skipped step (\d+)", result.err) == ["5"]
    assert all(each.isfinite().all() for each in checkpoint(result.folder, 6).values())


def test_fit_from_weights_that_give_no_finite_flow_stops_with_the_cause(command, tmp_path):
    weights = read_weights("builtin")
    weights.tensors["quarter.decoder.head.bias"].fill_(torch.nan)
    (tmp_path / "broken.safetensors").write_bytes(weights.encode())
    small = options("data.data_aug.para_crop=[32,32]", "methods.collage.size=[32,32]")
    result = command(
        "fit",
        write_frames(tmp_path / "clip", panning(3)),
        "-m",
        "broken.safetensors",
        "--steps",
        2,
        "--photometric",
        *small,
    )
    assert result.code == 1
    assert re.search("after 2 steps in a row in which .* not finite", result.err.splitlines()[-1])


@pytest.mark.parametrize(("steps", "code"), [(range(4, 13), 1), ([11, 12], 1), ([1, 2, 3, 5, 6, 7, 9], 1), ([12], 0)])
def test_a_run_fails_if_it_ends_in_skipped_steps_or_has_skipped_most(tiny, steps, code):
    assert tiny(*options("trainer=faulty", "train.fault=nan", f"train.fault_steps={list(steps)}")).code == code


def test_the_advice_after_a_divergence_works(tiny, command):
    wild = options("train.lr_scheduler.params.max_lr=30", "train.max_bad_steps=2", "train.epoch_size=6")
    result, advised = tiny(*wild, "--run-dir", "run"), []
    assert (
        "train.lr_scheduler.params.max_lr; set that"
        in command(*PLUGIN, "--resume", "run", "--set", "train.lr=1e-5").refusal()
    )
    while result.code == 1 and len(advised) < 3:
        advised.append(shlex.split("--resume" + result.err.splitlines()[-1].partition("--resume")[2]))
        result = command(*advised[-1])
    assert (result.code, advised[0][-1]) == (0, "train.lr_scheduler.params.max_lr=3")
