"""A short form of benchmarks/learning.py, and what benchmarks/takeoff.py rests on."""

import importlib

import numpy as np
import pytest

from tacitflow.formats.flow_files import write_flow
from tests.support import REPO, config_of, options, validation_lines, write_frame


@pytest.mark.slow
def test_pwclite_learns_flow_from_random_weights_without_labels(command):
    folder = command(
        "-c", REPO / "benchmarks/learning_scenes.json", *options("train.epoch_num=7", "train.val_epoch_size=7")
    ).folder
    before, after = validation_lines(folder).values()
    assert before["val/scenes/epe"] > 0.9 * before["val/scenes/epe_zero"]
    assert after["val/scenes/epe"] < 0.5 * after["val/scenes/epe_zero"]


@pytest.fixture
def takeoff(monkeypatch):
    return importlib.import_module("takeoff")


def test_the_takeoff_keeps_the_recipes_network_loss_and_optimizer(takeoff):
    def essence(config):
        keys = ("optim", "optim_params", "lr", "momentum", "beta", "weight_decay", "bias_decay", "max_grad_norm")
        return config.model, config.loss, config.train.pretrained_model, [getattr(config.train, key) for key in keys]

    configs = {name: config_of(piece.recipe, *takeoff.settings_of(name)) for name, piece in takeoff.PIECES.items()}
    for name in ("enlarged", "mixed", "pairs", "far"):
        assert essence(configs[name]) == essence(config_of("base_kitti"))


def test_the_takeoff_trains_on_no_scene_that_it_scores(takeoff, tmp_path):
    training = tmp_path / "kitti2015/training"
    for name in ("0_03", "0_04", "0_10", "0_11", "1_03", "1_04"):
        write_frame(training / f"image_2/00000{name}.png")
    write_flow(str(training / "flow_occ/000000_10.png"), np.ones((40, 56, 2), np.float32))
    unseen, (held,) = takeoff.takeoff_data.split(str(tmp_path))
    assert [pair.first[-13:] for pair in (*held.pairs, *unseen["multiview"])] == ["000000_10.png", "000001_03.png"]
