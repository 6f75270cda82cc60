import json
import re

import numpy as np
import pytest
import tifffile
from safetensors.torch import load_file

from tacitflow.models.weights import BUILT_IN, LAST, read_weights
from tests.clips import panning, write_frames, write_mp4
from tests.support import (
    PLUGIN,
    assert_identical,
    checkpoint,
    checkpoint_steps,
    options,
    part_of,
    step_lines,
    validation_lines,
)

SMALL = options("data.data_aug.para_crop=[32,32]", "methods.collage.size=[32,32]", "train.batch_size=2")
SMALL += ["--photometric"]


@pytest.fixture
def clip(tmp_path):
    return write_mp4(tmp_path / "my clip.mp4", panning(6))


def assert_built_in(path):
    assert_identical(read_weights(str(path)).tensors, read_weights(BUILT_IN).tensors)


def has_learnt(tensors):
    return any(not each.equal(tensors[name]) for name, each in read_weights(BUILT_IN).tensors.items())


@pytest.mark.slow
def test_fit_then_predict_on_clips_of_mixed_kinds_and_sizes(command, clip, tmp_path):
    write_frames(tmp_path / "more/short", panning(2, (70, 40)))
    tifffile.imwrite(tmp_path / "more/cells.tif", panning(5)[..., 0].astype("uint16"))
    result = command("fit", clip, "more", "--steps", 3, "--set", "data.data_aug.para_crop=[64,64]")
    folder = result.folder
    assert re.fullmatch(r"\d{8}_\d{6}_my_clip", folder.name)
    assert "footage: 10 pairs" in result.out
    assert_built_in(folder / "first.safetensors")
    assert has_learnt(read_weights(str(folder / LAST)).tensors)
    assert list(validation_lines(folder)) == [0, 1, 2, 3]
    assert {"report.html", "best.safetensors"} <= {path.name for path in folder.iterdir()}
    assert list(folder.glob("events.*"))
    assert len(list(command("predict", clip, "-m", folder, "-o", "flow").folder.iterdir())) == 5


@pytest.mark.slow
def test_it_never_hands_back_worse_than_it_began_with(command, clip):
    result = command("fit", clip, "--steps", 4, *SMALL, *options("train.lr_scheduler=null", "train.lr=0.05"))
    first, *later = (line["val/held_back/misfit"] for line in validation_lines(result.folder).values())
    assert first < min(later)
    assert_built_in(result.folder)
    assert "did not improve" in result.err


@pytest.mark.slow
def test_from_scratch_mixes_scenes_in_and_improves(command, clip):
    result = command("fit", clip, "--from-scratch", "--steps", 10, *SMALL, "--set", "data.scenes.size=[32,32]")
    assert "footage+scenes" in result.out
    scores = [line["val/held_back/misfit"] for line in validation_lines(result.folder).values()]
    assert min(scores) < scores[0]


def test_the_architecture_comes_from_the_weights(command, tiny, clip):
    folder = command("fit", clip, "-m", tiny().folder, "--steps", 1, *SMALL, *PLUGIN).folder
    assert read_weights(str(folder)).config.type == "tiny"


def test_a_fit_resumes_bit_for_bit_and_shares_between_ranks(command, forked, clip):
    line = (
        "fit",
        clip,
        "--steps",
        4,
        *SMALL,
        *options("train.save_iter=1", "train.keep_checkpoints=9", "train.print_freq=1"),
    )
    folder = command(*line).folder
    expected = checkpoint(folder, 4)
    for step in (3, 4):
        (folder / f"checkpoints/step_{step:08d}.safetensors").unlink()
    assert command("fit", "--resume", folder).folder == folder
    assert_identical(checkpoint(folder, 4), expected)

    shared = step_lines(forked(*line, "--nproc", 2).folder)
    assert shared[1]["loss"] == pytest.approx(step_lines(folder)[1]["loss"], rel=1e-4)
    assert shared[1]["grad_norm"] == pytest.approx(step_lines(folder)[1]["grad_norm"], rel=1e-3)


def test_minutes_set_the_length_and_the_schedule(command, tiny, clip, monkeypatch):
    weights = tiny().folder
    clock = type("Clock", (), {"monotonic": iter(range(10**6)).__next__})
    for module in ("loop", "labelling"):
        monkeypatch.setattr(f"tacitflow.trainer.{module}.time", clock)
    line = ("fit", clip, "-m", weights, "--minutes", 1, *SMALL, *PLUGIN, "--run-dir", "run")
    folder = command(*line, *options("train.print_freq=1", "train.keep_checkpoints=9")).folder
    rates = [line["lr"] for line in step_lines(folder).values()]
    assert 10 < len(rates) <= 60
    assert rates[-1] < 0.1 * max(rates)
    assert len(validation_lines(folder)) == 1 + json.loads((folder / "config.json").read_text())["train"]["epoch_num"]

    last = load_file(folder / "last.safetensors")
    assert "This run is complete" in command("fit", "--resume", folder, *PLUGIN).out
    assert_identical(load_file(folder / "last.safetensors"), last)
    (folder / f"checkpoints/step_{len(rates):08d}.safetensors").unlink()
    assert checkpoint_steps(folder)[-1] < len(rates)
    assert len(step_lines(command("fit", "--resume", folder, *PLUGIN).folder)) == pytest.approx(len(rates), abs=1)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("", "name the footage"),
        ("absent.mp4", "absent.mp4 does not exist"),
        ("frames --minutes 1 --steps 2", "not both"),
        ("frames --minutes 0", "above 0"),
        ("frames --from-scratch -m builtin", "cannot be combined"),
        ("frames --stride 3", "needs 4 frames"),
        ("small", "training needs 32 px"),
        ("still", "nothing moves"),
    ],
)
def test_bad_input_is_refused_before_a_run_folder_is_made(command, tmp_path, arguments, complaint):
    for name, frames in {"frames": panning(3), "small": panning(3, (20, 60)), "still": panning(3, step=(0, 0))}.items():
        write_frames(tmp_path / name, frames)
    assert complaint in command("fit", *arguments.split()).refusal()
    assert not (tmp_path / "results").exists()


def test_footage_is_evaluated_without_labels_beside_dis_and_zero_flow(command, clip):
    result = command("evaluate", clip, "--json", "--max-pairs", 3)
    scores = json.loads(result.out)["frames"]
    assert "no ground truth" in result.err
    assert scores["pairs"] == 3
    assert max(scores["misfit"], scores["misfit_dis"]) < 0.6 * scores["misfit_zero"]
    assert re.search(r"model +DIS +zero flow", command("evaluate", clip).out)


@pytest.mark.slow
def test_what_lies_outside_the_mask_changes_neither_a_fit_nor_its_figures(command, tmp_path):
    inside = np.hypot(*(np.indices((64, 80)).T - (32, 40)).T) < 28
    tifffile.imwrite(tmp_path / "mask.tif", inside)
    grey, results = panning(3, (64, 80))[..., 1].astype(np.float32), []
    for outside, flag in ((5000, ("--mask", "mask.tif")), (-9999, ("--nodata", "-9999"))):
        tifffile.imwrite(tmp_path / "map.tif", np.where(inside, grey, outside), photometric="minisblack")
        folder = command("fit", "map.tif", *flag, "--steps", 2, *SMALL, "-n", flag[0][2:]).folder
        figures = json.loads(command("evaluate", "map.tif", *flag, "--json").out)["frames"]
        results.append((read_weights(str(folder / "last.safetensors")).tensors, figures))
    assert_identical(results[0][0], results[1][0])
    assert has_learnt(results[0][0])
    assert results[0][1] == results[1][1]
    assert figures["misfit"] < 0.3 * figures["misfit_zero"]


def test_a_fit_that_is_queued_again_after_an_upgrade_keeps_its_built_in_model_and_its_recipe(command, tmp_path):
    line = ("fit", write_frames(tmp_path / "frames", panning(2, (48, 64))), "--steps", 1, "--run-dir", "run")
    config = command(*line, "-m", "builtin-2").folder / "config.json"
    config.write_text(re.sub(r"builtin-\d", "builtin", config.read_text()))  # as earlier releases wrote it
    config.write_text(config.read_text().replace('"samples_per_label": 50', '"samples_per_label": 40'))
    assert "holds a run whose" in command(*line).refusal()  # another command made it
    record = config.with_name("run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"command": ["tacitflow", *map(str, line)]}))
    assert "This run is complete" in "".join(command(*line)[1:])


def test_a_fit_keeps_the_uncertainty_that_it_started_with_and_does_not_warn_of_it(command, tmp_path):
    result = command("fit", write_frames(tmp_path / "frames", panning(2, (48, 64))), "--steps", 1)
    heads = [part_of(read_weights(each).tensors, "uncertainty.") for each in (BUILT_IN, f"{result.folder}/{LAST}")]
    assert heads[0]
    assert_identical(*heads)
    assert "model.uncertainty" not in result.err
