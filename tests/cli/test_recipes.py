"""The published recipes, from start to end, on real frames."""

import math

import numpy as np
import pytest
import tifffile

from tacitflow.config.stages import plan_phases
from tacitflow.trainer.jobs.debug import EPOCH_SIZE
from tests.clips import panning, write_frames
from tests.results import trust_every_vector
from tests.support import config_of, options, step_lines, validation_lines

UPSTREAM = {"base": "base", "aug": "aug", "aug+hg": "aug_hg", "aug+hg+mf": "unsamflow"}  # and our names for them
SHORTER = options(
    *("train.batch_size=1", "train.valid_size=1", "train.val_epoch_size=9"),
    *("train.workers=0", "train.save_iter=99", "data.test_shape=[64, 128]"),
)


@pytest.mark.parametrize("data", ["kitti", "sintel"])
@pytest.mark.parametrize("step", UPSTREAM)
def test_our_configs_are_upstreams_recipes(upstream_configs, data, step):
    def recipe(name):
        phases = plan_phases(config_of(name, "loss.min_visibility=0.1", "train.workers=8"))  # ours count by rank
        parts = [
            (each.steps, each.config.model, each.config.loss, each.config.methods, dict(each.config.train, n_gpu=0))
            for each in phases
        ]
        return parts, {key: value for key, value in phases[0].config.data if "root" not in key}

    assert recipe(f"{UPSTREAM[step]}_{data}") == recipe(upstream_configs / f"{data}_{step}.json")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["base_kitti", "kitti_aug+hg+mf.json", "sintel_aug+hg+mf.json", "u2flow_kitti", "smurf_kitti", "smurf_sintel"],
)
def test_debug_runs_every_stage_and_validates(command, real_data, upstream_configs, name):
    config = upstream_configs / name if name.endswith(".json") else name
    fewer = options("model.iterations=2") if name.startswith(("u2flow", "smurf")) else []
    folder = command("-c", config, "--data", real_data, "--segments", "classical", "--DEBUG", *SHORTER, *fewer).folder
    assert "Skipped step" not in (folder / "train.log").read_text()
    lines = step_lines(folder)
    if "smurf" in name:
        assert min(lines[2][f"loss/{term}"] for term in ("census", "smoothness", "self_supervision")) > 0
        late = ["loss/labels"]
    else:
        assert {"loss/l1", "loss/ssim"} <= set(lines[1])
        late = ["loss/census", "loss/affine", "loss/objects" if "u2flow" in name else "loss/crop"]
        late += ["loss/homography", "count/homographies", "count/objects"] * ("base" not in name)
    last_stage = list(lines.values())[-EPOCH_SIZE:]
    assert [key for key in late if not any(line[key] > 0 for line in last_stage)] == []
    assert all(math.isfinite(line["loss"]) for line in lines.values())
    for each in ("kitti2015", "kitti2012") if "kitti" in name else ("sintel_clean", "sintel_final"):
        assert validation_lines(folder)[max(lines)][f"val/{each}/epe"] > 0
        assert 0 < validation_lines(folder)[max(lines)][f"val/{each}/fl"] <= 100


@pytest.mark.slow
@pytest.mark.parametrize(("name", "scored"), [("tacit_kitti", "kitti2015"), ("tacit_sintel", "sintel_clean")])
def test_our_network_starts_from_the_built_in_weights(command, real_data, name, scored):
    brief = options("train.epoch_size=1", f'data.validation=["{scored}"]')
    folder = command("-c", name, "--data", real_data, "--DEBUG", *SHORTER, *brief).folder
    first = validation_lines(folder)[0]
    assert first[f"val/{scored}/epe"] < 0.7 * first[f"val/{scored}/epe_zero"]
    assert min(step_lines(folder)[1][key] for key in ("loss/ncc", "loss/collage", "grad_norm")) > 0


@pytest.mark.parametrize("model", ['{"type": "pwclite"}', '{"type": "tacit"}'])
def test_any_model_trains_under_smurf(command, model):
    settings = options(f"model={model}", "train.batch_size=1", "train.epoch_size=2", "data.scenes.val_count=1")
    lines = step_lines(command("-c", "smurf_scenes", "--DEBUG", *settings).folder)
    assert min(lines[2][key] for key in ("loss/census", "loss/self_supervision", "grad_norm")) > 0


def test_predict_writes_the_uncertainty_that_a_model_has_learnt(command, tmp_path, monkeypatch):
    trust_every_vector(monkeypatch)  # after three steps, its flow fits no frames
    settings = options("model.uncertainty=true", "train.batch_size=1", "data.scenes.val_count=1")
    folder, frames = (
        command("-c", "smurf_scenes", "--DEBUG", *settings).folder,
        write_frames(tmp_path / "clip", panning(3)),
    )
    assert step_lines(folder)[3]["loss/uncertainty"] != 0
    out = command("predict", frames, "-m", folder, "-o", "out", "-f", "flo,tiff,csv,video", "--uncertainty").folder
    uncertainty = np.load(out / "f1_uncertainty.npy")
    assert (uncertainty.shape, uncertainty.dtype) == ((48, 64), np.float32)
    assert uncertainty.min() > 0
    assert np.array_equal(tifffile.imread(out / "flow.tif")[1, 2], uncertainty)
    table = np.genfromtxt(out / "speed.csv", delimiter=",", names=True)
    assert table["mean_uncertainty_px_per_frame"][1] == pytest.approx(uncertainty.mean(), rel=1e-4)
    assert (
        "gives no uncertainty"
        in command("predict", frames, "-o", "other", "--uncertainty", "-m", "builtin-2").refusal()
    )
    assert not (tmp_path / "other").exists()


def test_the_absent_sintel_movie_is_named_with_the_option_that_skips_it(command, real_data):
    line = command("-c", "base_sintel", "--data", real_data).refusal()
    assert "sintel_raw" in line
    assert "--set data.epoches_raw=0" in line
