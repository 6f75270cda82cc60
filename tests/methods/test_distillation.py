"""The default recipe of `fit`: a teacher's labels, their budget, and the choice of the best weights by them."""

import json

import numpy as np
import pytest
import tifffile

from tacitflow import load
from tacitflow.formats.flow_files import read_flow
from tacitflow.models.weights import SHIPPED, read_weights
from tests.clips import panning, write_frames
from tests.support import PLUGIN, assert_identical, checkpoint, options, step_lines, validation_lines

SMALL = options("data.data_aug.para_crop=[32,32]", "train.valid_size=1")


def labels(folder, kind):
    return {int(path.stem): path for path in sorted(folder.glob(f"labels/{kind}_*/*.png"))}


def gaps(folder, name):
    return {step: line[f"val/{name}/teacher_gap"] for step, line in validation_lines(folder).items()}


@pytest.mark.parametrize("start", ["builtin", "builtin-2"])
def test_a_fit_comes_closer_to_the_teacher_and_to_the_truth(command, tmp_path, start):
    frames = panning(3, (64, 64), (1.3, 0.6))
    frames = (frames + np.random.default_rng(0).normal(0, 12, frames.shape)).clip(0, 255).astype(np.uint8)
    crop = options("data.data_aug.para_crop=[64,64]")
    result = command("fit", write_frames(tmp_path / "clip", frames), "--steps", 20, "-m", start, *crop)
    folder = result.folder
    assert "The fit helped: on pairs that it trained on" in result.out
    assert [path.read_bytes() for path in labels(folder, "step").values()] == [
        path.read_bytes() for path in labels(folder, "validation").values()
    ]
    before, after = (load(weights)(*frames[:2]) for weights in (start, folder))
    assert (
        np.linalg.norm(after - (1.3, 0.6), axis=-1).mean() < 0.9 * np.linalg.norm(before - (1.3, 0.6), axis=-1).mean()
    )

    pairs = zip(labels(folder, "validation").values(), frames, frames[1:], strict=False)
    own = [np.linalg.norm(load(folder)(*pair) - read_flow(str(path)), axis=-1).mean() for path, *pair in pairs]
    assert min(gaps(folder, "fitted").values()) == pytest.approx(np.prod(np.add(own, 1e-3)) ** 0.5, rel=1e-3)


def test_a_fit_that_does_harm_hands_back_its_start_and_says_so(command, tmp_path):
    wild = options("train.lr_scheduler=null", "train.lr=0.05")
    result = command("fit", write_frames(tmp_path / "clip", panning(2)), "--steps", 2, *SMALL, *wild)
    assert "The fit did not help" in result.out
    assert "The fit did not help" in (result.folder / "report.html").read_text()
    assert_identical(*(read_weights(str(result.folder / name)).tensors for name in ("", "first.safetensors")))


@pytest.mark.slow
def test_long_footage_trains_on_a_budget_of_labels_and_resumes_bit_for_bit(command, forked, tmp_path):
    clip = write_frames(tmp_path / "clip", panning(34, (48, 96)))
    settings = options(
        *("methods.distillation.samples_per_label=3", "data.max_pixels=4096"),
        *("train.save_iter=1", "train.keep_checkpoints=9", "train.print_freq=1"),
    )
    line = ("fit", clip, "--steps", 3, *SMALL, *settings)
    result = command(*line)
    folder = result.folder
    assert "Training on the 2 of 24 pairs that have labels." in result.out
    assert "Skipped" not in result.err
    assert [read_flow(str(path)).shape for path in labels(folder, "step").values()] == [(48, 85, 2)] * 2
    expected, figures = checkpoint(folder, 3), gaps(folder, "held_back")
    for step in (2, 3):
        (folder / f"checkpoints/step_{step:08d}.safetensors").unlink()
    assert "Labelling" not in command("fit", "--resume", folder).out
    assert_identical(checkpoint(folder, 3), expected)
    assert gaps(folder, "held_back") == figures

    shared = forked(*line, "--nproc", 2).folder
    assert labels(shared, "step").keys() == labels(folder, "step").keys()
    assert step_lines(shared)[1]["loss"] == pytest.approx(step_lines(folder)[1]["loss"], rel=1e-4)
    assert gaps(shared, "held_back")[0] == pytest.approx(figures[0], rel=1e-4)


def test_labelling_stops_after_its_share_of_the_minutes(command, tiny, tmp_path, monkeypatch):
    weights = tiny().folder
    clock = type("Clock", (), {"monotonic": iter(range(10**6)).__next__})
    for module in ("loop", "labelling"):
        monkeypatch.setattr(f"tacitflow.trainer.{module}.time", clock)
    clip = write_frames(tmp_path / "clip", panning(13, (32, 32)))
    line = (
        "fit",
        clip,
        "-m",
        weights,
        "--minutes",
        0.5,
        *SMALL,
        *options("train.valid_size=2", "train.save_iter=1"),
        *PLUGIN,
    )
    result = command(*line, "--run-dir", "run")
    assert "Validating on the 4 of 8 pairs" in result.out
    assert len(step_lines(result.folder)) > 1
    figures = gaps(result.folder, "fitted")
    max(result.folder.glob("checkpoints/*")).unlink()
    assert "Labelling" not in command(*line, "--run-dir", "run").out
    assert gaps(result.folder, "fitted")[0] == figures[0]
    assert 4 < len(labels(result.folder, "step")) <= 0.3 * 30 + 1
    assert json.loads((result.folder / "config.json").read_text())["methods"]["distillation"]["teacher"] == SHIPPED[-1]
    assert np.abs(read_flow(str(min(labels(result.folder, "step").values()))) - (2, 1))[8:-8, 8:-8].mean() < 0.1


def test_no_data_gets_no_label_and_does_not_drag_the_rest(command, tmp_path):
    inside = np.hypot(*(np.indices((64, 80)).T - (32, 40)).T) < 28
    grey = panning(2, (64, 80))[..., 1].astype(np.float32)
    tifffile.imwrite(tmp_path / "map.tif", np.where(inside, grey, np.nan), photometric="minisblack")
    label = read_flow(str(labels(command("fit", "map.tif", "--steps", 1, *SMALL).folder, "step")[0]))
    assert np.array_equal(np.isfinite(label).all(axis=-1), inside)
    assert np.nanmean(np.linalg.norm(label - (2, 1), axis=-1)) < 0.1


@pytest.mark.parametrize(
    ("flags", "distils"),
    [
        ("", True),
        ("--set methods.distillation.weight=2", True),
        ("--photometric", False),
        ("--photometric --set loss.w_sm=3", False),
        ("--segments classical", False),
    ],
)
def test_only_a_flag_selects_the_photometric_recipe(command, tmp_path, flags, distils):
    result = command("fit", write_frames(tmp_path / "clip", panning(2)), *flags.split(), *SMALL, "--dry-run")
    assert result.code == 0
    assert ("Labelling takes" in result.out) == distils


@pytest.mark.parametrize(
    "setting", ["loss.w_sm=3", "methods.collage.weight=1", "train.run_atst=true", "data.scenes_share=0.5"]
)
def test_a_key_that_only_the_photometric_recipe_reads_is_refused(command, tmp_path, setting):
    line = command("fit", write_frames(tmp_path / "clip", panning(2)), "--set", setting).refusal()
    assert f"--set {setting.partition('=')[0]} is for the photometric recipe; add --photometric" in line
    assert not (tmp_path / "results").exists()


def test_a_teacher_that_is_absent_is_refused_before_the_run(command, tmp_path):
    clip = write_frames(tmp_path / "clip", panning(2))
    result = command("fit", clip, "--set", "methods.distillation.teacher=gone.pth")
    assert str(tmp_path / "gone.pth") in result.refusal()
    assert not (tmp_path / "results").exists()


def test_it_can_be_the_last_stage_of_another_recipe(tiny):
    stage = '{"epoch": 3, "methods": {"distillation": {"teacher": "builtin", "samples_per_label": 6}}}'
    folder = tiny("--set", f"train.stage2={stage}").folder
    terms = [{key for key in line if key.startswith("loss/")} for line in step_lines(folder).values()]
    assert [own == {"loss/distillation"} for own in terms] == [False] * 9 + [True] * 3
    assert labels(folder, "step")
    assert not labels(folder, "validation")  # it has ground truth
