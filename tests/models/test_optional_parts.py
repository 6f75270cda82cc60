"""A run has the optional parts of its starting weights, unless its config says otherwise."""

import json

import pytest
import torch

from tacitflow.models.weights import read_weights
from tests.support import checkpoint, options, part_of

SHORT = options(
    *("train.epoch_num=1", "train.epoch_size=1", "train.batch_size=1", "train.validate_first=false"),
    *("data.scenes.val_count=1", "data.scenes.size=[32,32]", "methods.collage.size=[32,32]"),
)
EARLIER = '{"type": "earlier_tacit"}'
RAFT = '{"type": "raft", "size": "small", "iterations": 1}'


def has(folder, key):
    weights = read_weights(str(folder / "last.safetensors"))
    tensors = part_of(weights.tensors, weights.config.optional_parts[key])
    assert getattr(weights.config, key) == bool(tensors)
    return bool(tensors)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "key"), [(EARLIER, "second_hypothesis"), (RAFT, "uncertainty")])
def test_a_part_can_be_added_then_follows_the_weights_and_can_be_dropped(command, tmp_path, model, key):
    def run(*arguments, config="tacit"):
        return command("-c", config, *SHORT, *options(f"model={model}"), *arguments).folder

    without = run()
    added = run("-m", without, *options(f"model.{key}=true"))
    (tmp_path / "off.json").write_text(json.dumps({"base_configs": "tacit", "model": json.loads(model) | {key: False}}))
    dropped = [run("-m", added, *options(f"model.{key}=false"))]
    dropped += [run("-m", added, config="off.json")] if key != "uncertainty" else []
    assert [has(each, key) for each in (without, added, run("-m", added))] == [False, True, True]
    assert not any(has(each, key) for each in dropped)
    before, after = (read_weights(str(each)).tensors for each in (added, dropped[0] / "first.safetensors"))
    torch.testing.assert_close(after, {name: before[name] for name in after}, rtol=0, atol=0)


@pytest.mark.slow
def test_a_fork_can_add_a_part_and_drop_it(tiny, command):
    short = options("model.type=earlier_tacit", "train.epoch_size=1", "train.batch_size=1", "train.ema=0.9")
    folder = command("--resume", tiny(*short).folder, *options("model.smoother=true", "train.epoch_num=6")).folder
    assert read_weights(str(folder / "last.safetensors")).tensors["smoother.gains"].all()
    folder = command("--resume", folder, *options("model.smoother=false", "train.epoch_num=7")).folder
    assert not [
        name for step in (6, 7) for name in checkpoint(folder, step) if "smoother" in name and "optimizer" not in name
    ]
    read_weights(str(folder / "first.safetensors")).build()
