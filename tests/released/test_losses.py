"""The papers' recipes, and the earlier network, still give the losses that the first release gave under --DEBUG.

That release gave a CPU a RANSAC and noise of its own. A later file has the values that changed when it took the GPU's.
"""

import json
from pathlib import Path

import pytest

from tests.clips import panning, write_frames
from tests.support import config_of, options, step_lines

RECORDED = json.loads((Path(__file__).parent / "version_1/debug_losses.json").read_text())
CHANGED = json.loads((Path(__file__).parent / "version_3/batched_ransac_and_noise.json").read_text())  # by step
U2FLOW = json.loads((Path(__file__).parent / "version_3/u2flow_as_published.json").read_text())
# The recipes of the earlier network are no longer shipped. The last of them stands for its stored runs.
KEPT = [name for name in RECORDED if name.endswith(("kitti", "sintel", "scenes", "builtin_finish"))]
SEQUENCES = {
    "kitti_raw/2011_09_26/2011_09_26_drive_0002_sync/image_02/data": "{:010d}.png",
    "kitti2015/training/image_2": "000000_{:02d}.png",
    "sintel/training/clean/alley_1": "frame_{:04d}.png",
    "sintel_raw/shot": "{:04d}.png",
}
# Training magnifies a CPU's rounding from step to step, so the rate is too low to change the weights.
STILL = ("train.lr=1e-12", "train.lr_scheduler=null")
BRIEF = ("train.epoch_size=2", "train.batch_size=1", "train.workers=0", "train.save_iter=99", "train.val_epoch_size=9")


def debug_lines(command, folder, name, config=None, more=()):
    for seed, (place, names) in enumerate(SEQUENCES.items()):
        write_frames(folder / place, panning(3, (64, 64), seed=seed), names)
    settings = [*STILL, *BRIEF, "train.validate_first=false", "train.valid_size=1", "data.test_shape=[64, 64]"]
    settings += ["data.train_shape=[64, 64]", "data.data_aug.para_crop=[64, 64]"] * name.endswith(("kitti", "sintel"))
    if name.startswith(("smurf", "u2flow")):
        settings += ["model.iterations=2"]
    if not name.endswith(("kitti", "sintel")):
        settings += ["data.scenes.val_count=1"]
    flags = ("--data", folder, "--segments", "classical", "--device", "cpu")
    lines = step_lines(command("-c", config or name, "--DEBUG", *flags, *options(*settings, *more)).folder)
    return [{key: value for key, value in line.items() if key != "lr"} for line in lines.values()]


@pytest.mark.slow
@pytest.mark.parametrize("name", KEPT)
def test_a_shipped_config_gives_its_released_losses(command, tmp_path, name):
    expected = [line | CHANGED.get(name, {}).get(str(line["step"]), {}) for line in RECORDED[name]]
    # The released U2Flow configs were another method, which their stored runs go on with.
    config = Path(__file__).parent / f"version_2/{name}.json"
    lines = debug_lines(command, tmp_path / "data", name, config if config.is_file() else None)
    assert lines == [pytest.approx(line, rel=2e-3) for line in expected]


@pytest.mark.slow
@pytest.mark.parametrize("name", U2FLOW)
def test_u2flow_as_published_gives_its_recorded_losses(command, tmp_path, name):
    loss = config_of(name).loss  # --DEBUG would widen these two
    published = [f"loss.{key}={json.dumps(getattr(loss, key))}" for key in ("ransac_threshold", "max_variance")]
    for line, expected in zip(debug_lines(command, tmp_path / "data", name, more=published), U2FLOW[name], strict=True):
        # Ways of rounding that give the same losses to six digits give, at one step, gradients up to 0.5% apart.
        assert line.pop("grad_norm") == pytest.approx(expected["grad_norm"], rel=2e-2)
        assert line == pytest.approx({key: value for key, value in expected.items() if key != "grad_norm"}, rel=2e-3)
