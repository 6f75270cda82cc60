"""A short form of benchmarks/learning.py."""

import pytest

from tests.support import REPO, options, validation_lines


@pytest.mark.slow
def test_pwclite_learns_flow_from_random_weights_without_labels(command):
    folder = command(
        "-c", REPO / "benchmarks/learning_scenes.json", *options("train.epoch_num=7", "train.val_epoch_size=7")
    ).folder
    before, after = validation_lines(folder).values()
    assert before["val/scenes/epe"] > 0.9 * before["val/scenes/epe_zero"]
    assert after["val/scenes/epe"] < 0.5 * after["val/scenes/epe_zero"]
