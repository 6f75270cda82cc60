"""Files as earlier releases wrote them. They are never regenerated: a new format adds a folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import tacitflow
from tacitflow.formats.tensor_files import encode_tensors
from tacitflow.models.weights import read_weights
from tacitflow.utils.errors import InputError
from tests.clips import panning, write_frames
from tests.support import PLUGIN, REPO, assert_identical, checkpoint, config_of, options, step_lines

VERSION_1 = Path(__file__).parent / "version_1"
TACIT = VERSION_1 / "tacit_run/checkpoints/step_00000001.safetensors"  # the first built-in model, with a smoother


def test_a_version_1_run_goes_on_to_the_weights_that_it_would_have_reached(command, tmp_path):
    folder = command(*PLUGIN, "--resume", shutil.copytree(VERSION_1 / "run", tmp_path / "run")).folder
    reached, expected = (
        read_weights(str(path)) for path in (folder / "last.safetensors", VERSION_1 / "finished.safetensors")
    )
    assert list(step_lines(folder)) == list(range(1, 13))
    torch.testing.assert_close(reached.tensors, expected.tensors, rtol=0, atol=2e-4)


def test_version_1_names_of_pwclites_tensors_still_load(tmp_path):
    saved = json.loads((VERSION_1 / "pwclite.json").read_text())
    tensors = {f"model.{name}": torch.full(shape, 0.5) for name, shape in saved["tensors"].items()}
    (tmp_path / "weights").write_bytes(encode_tensors(tensors, {"format_version": 1, "model": saved["model"]}))
    for parameter in read_weights(str(tmp_path / "weights")).build().parameters():
        assert parameter.mean().item() == pytest.approx(0.5)


def test_first_generation_tacit_weights_give_the_flow_that_they_gave():
    saved, estimate = np.load(VERSION_1 / "tacit_flow.npz"), tacitflow.load(TACIT, device="cpu")
    np.testing.assert_allclose(estimate(*saved["frames"]), saved["flow"], atol=1e-3)
    np.testing.assert_allclose(estimate(*saved["frames"][:, :17, :33]), saved["tiny"], atol=1e-3)


@pytest.mark.parametrize("preset", ["fast", "default", "best"])
def test_the_second_built_in_model_gives_the_flow_that_it_gave(preset):
    saved = np.load(VERSION_1.with_name("version_2") / "builtin_2_flow.npz")
    estimate = tacitflow.load("builtin-2", device="cpu", preset=preset)
    np.testing.assert_allclose(estimate(*saved["frames"]), saved[preset], atol=1e-3)


@pytest.mark.parametrize("preset", ["fast", "default", "best"])
@pytest.mark.parametrize(("generation", "version"), [(3, "version_2"), (4, "version_3")])
def test_a_later_built_in_model_gives_the_flow_that_it_gave(generation, version, preset):
    """The pairs have a small fast object, a backdrop and a very large motion. Every fourth pixel was kept."""
    saved = np.load(VERSION_1.with_name(version) / f"builtin_{generation}_flow.npz")
    estimate = tacitflow.load(f"builtin-{generation}", device="cpu", preset=preset)
    for frames, flow in zip(saved["frames"], saved[preset], strict=True):
        assert np.abs(estimate(*frames)[::4, ::4] - flow).mean() < 1e-3


def test_a_first_generation_run_resumes_and_todays_recipes_go_on_from_it(command, tmp_path):
    run = command("--resume", shutil.copytree(VERSION_1 / "tacit_run", tmp_path / "run")).folder
    assert list(step_lines(run)) == [1, 2]
    assert "model.type is earlier_tacit, not tacit" in command("-c", "tacit", "-m", run).refusal()
    short = options("model.type=earlier_tacit", "train.epoch_num=1", "train.epoch_size=3")
    short += options("methods.collage.size=[32,32]", "data.scenes.val_count=1")
    for start in ("--resume", "-m"):
        folder = command("-c", "tacit", start, run, *short).folder
        assert read_weights(str(folder)).config.generation == 1


@pytest.mark.parametrize("version", ["version_1", "version_2"])
def test_a_run_with_key_objects_goes_on_with_its_cache(command, tmp_path, version):
    """Its first step is saved. The cache is then full, so the next step pastes from it."""
    released = VERSION_1.with_name(version)
    folder = command(*PLUGIN, "--resume", shutil.copytree(released / "objects_run", tmp_path / "run")).folder
    expected = json.loads((released / "objects_next_step.json").read_text())
    assert step_lines(folder)[2] == pytest.approx(expected, rel=1e-3)
    assert expected["count/objects"] == 3
    assert json.loads((folder / "run.json").read_text())["format_version"] == 2


def test_a_version_1_run_can_be_queued_again_with_the_command_that_started_it(command, tmp_path):
    folder = shutil.copytree(VERSION_1 / "objects_run", tmp_path / "run")
    arguments = json.loads((folder / "run.json").read_text())["command"][1:-1]
    shutil.copytree(REPO / "tests", tmp_path / "tests", ignore=lambda _, names: set(names) - {"tiny.json"})
    assert list(step_lines(command(*arguments, folder).folder)) == [1, 2]


def test_a_runs_config_file_opens_but_a_new_config_has_no_old_keys(tmp_path):
    stored = VERSION_1 / "objects_run/config.json"
    assert config_of(stored).methods["key_objects"].cache_size == 2
    with pytest.raises(InputError, match="there is no such key"):
        config_of(shutil.copy(stored, tmp_path))
    for setting in ("model.rival=false", "data.planes.strict=false"):
        with pytest.raises(InputError, match="there is no such key"):
            config_of("tacit", setting)
    (tmp_path / "mine.json").write_text('{"data": {"train": [{"sets": [{"keys": {"planes": {"lenient": true}}}]}]}}')
    for given in ((tmp_path / "mine.json",), ("tacit", "data.planes.lenient=true")):
        with pytest.raises(InputError, match="only for the stored runs"):
            config_of(*given)


def test_a_run_that_names_a_slice_which_its_frames_lack_still_resumes(tiny, command, tmp_path):
    write_frames(tmp_path / "clip", panning(3, (32, 48)))
    keys = options('data.train=[{"sets": ["clip"]}]', "train.epoch_num=1")
    assert "--z is for stacks" in tiny(*keys, "--set", "data.planes.z=0").refusal()
    folder = tiny(*keys).folder
    config = json.loads((folder / "config.json").read_text())
    config["data"]["planes"] = {"channel": None, "z": 0, "strict": False}  # as version 2 wrote it
    (folder / "config.json").write_text(json.dumps(config))
    expected = checkpoint(folder, 3)
    for _ in range(2):  # the first resume writes the config anew
        (folder / "checkpoints/step_00000003.safetensors").unlink()
        assert_identical(checkpoint(command(*PLUGIN, "--resume", folder).folder, 3), expected)
