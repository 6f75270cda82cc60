"""No command replaces weights that it cannot show to be worse."""

import shutil

import numpy as np
import pytest

from tacitflow.formats.flow_files import write_flow
from tacitflow.formats.tensor_files import decode_tensors, encode_tensors
from tests.support import PLUGIN, checkpoint_steps, options, validation_lines, write_frame


def header(path):
    return decode_tensors(path.read_bytes(), str(path))[1]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stopped_at(tiny, tmp_path, step, *settings):
    stop = options("trainer=faulty", "train.fault=SIGTERM", f"train.fault_steps=[{step}]", "train.keep_checkpoints=1")
    assert tiny(*stop, *options(*settings), "--run-dir", "run").code == 143
    return tmp_path / "run"


@pytest.mark.parametrize("change", ["truth removed", "truth added", "truth replaced", "pair removed"])
def test_a_score_is_compared_only_with_its_like(tiny, command, tmp_path, change):
    """The rate ruins the weights after the stop, and the new figures are all lower than the earlier ones."""
    training = tmp_path / "data/2015/training"
    for name in ("000000_10", "000000_11", "000001_10", "000001_11"):
        write_frame(training / f"image_2/{name}.png")

    def write_truth(speeds):
        for scene, speed in enumerate(speeds):
            write_flow(str(training / f"flow_occ/00000{scene}_10.png"), np.full((40, 56, 2), speed, np.float32))

    write_truth([] if change == "truth added" else [0, 99])
    ruin = ("train.lr_scheduler.params.max_lr=0.3", "train.stage1=null")
    folder = stopped_at(tiny, tmp_path, 6, 'data.validation=["kitti2015"]', *ruin)
    best, before = (folder / "best.safetensors").read_bytes(), header(folder / "best.safetensors")
    assert before["score"]["metric"] == ("misfit" if change == "truth added" else "epe")
    assert before["score"]["pairs"].startswith("2 pairs of kitti2015")

    shutil.rmtree(training / "flow_occ", ignore_errors=True)
    write_truth({"truth removed": [], "pair removed": [0]}.get(change, [0, 0]))
    result = command(*PLUGIN, "--resume", folder)
    assert result.err.count("The best weights so far were chosen by") == 1
    assert (folder / f"kept/best_step_{before['step']:08d}.safetensors").read_bytes() == best
    assert before["step"] in checkpoint_steps(folder)
    if change != "truth removed":  # the truth is zero flow, which the early weights are nearer to
        assert (folder / "best.safetensors").read_bytes() == best


def test_a_run_without_its_checkpoints_is_not_started_again(tiny, command, tmp_path):
    shutil.rmtree(tiny("--run-dir", "run").folder / "checkpoints")
    before = contents(tmp_path)
    for result in (command(*PLUGIN, "--resume", "run"), tiny("--run-dir", "run")):
        assert "has the weights of step 12, but no checkpoint" in result.refusal()
    assert contents(tmp_path) == before


@pytest.mark.parametrize("scored", [True, False], ids=["today", "an earlier release"])
def test_weights_outlast_the_loss_of_their_checkpoints(tiny, command, scored):
    folder = tiny(*options("train.epoch_num=1", "train.epoch_size=12")).folder
    if not scored:
        tensors, description = decode_tensors((folder / "best.safetensors").read_bytes(), "")
        kept = {key: description[key] for key in ("model", "test_shape", "step")}
        (folder / "best.safetensors").write_bytes(encode_tensors(tensors, kept))
    best, last = ((folder / f"{name}.safetensors").read_bytes() for name in ("best", "last"))
    assert header(folder / "best.safetensors")["step"] > 3
    for step in range(4, 13):
        (folder / f"checkpoints/step_{step:08d}.safetensors").unlink()
    assert command(*PLUGIN, "--resume", folder, "--set", "train.accumulate=1").code == 0
    assert (folder / "best.safetensors").read_bytes() == best
    assert (folder / "kept/last_step_00000012.safetensors").read_bytes() == last


def test_lost_best_weights_come_back_from_their_checkpoint(tiny, command):
    folder = tiny("--set", "train.lr_scheduler.params.max_lr=0.3").folder
    scores, best = validation_lines(folder), (folder / "best.safetensors").read_bytes()
    assert min(scores, key=lambda step: scores[step]["val/scenes/epe"]) < 12
    (folder / "best.safetensors").write_bytes(best[:100])
    assert (command(*PLUGIN, "--resume", folder).folder / "best.safetensors").read_bytes() == best
