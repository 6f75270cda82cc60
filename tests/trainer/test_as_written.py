"""What a config or a plug-in says is done, or refused."""

import json
import sys
from copy import deepcopy
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from tacitflow import plugins
from tacitflow.config.stages import plan_phases
from tacitflow.losses.objective import get_loss
from tacitflow.trainer.batch_norm import check_norms, synchronize_norms
from tacitflow.trainer.optim.optimizers import tune
from tests.support import (
    PLUGIN,
    TINY,
    TINY_CONFIG,
    assert_identical,
    checkpoint,
    config_of,
    options,
    part_of,
    scene_tensors,
    step_lines,
)
from tests.tiny_plugin import Normed, TinyConfig


class GroupsConfig(plugins.TrainConfig):
    share: float = 0.1


@plugins.register_trainer("groups", GroupsConfig)
class Groups(plugins.StagedTrainer):
    def make_optimizer(self):
        if self.config.train.share < 0:
            return torch.optim.SGD([torch.nn.Parameter(torch.ones(1))])
        encoder = {"params": self.model.layers[0].parameters(), "lr": self.config.train.share * 1e-3, "name": "encoder"}
        return torch.optim.Adam([encoder, {"params": self.model.layers[3].parameters(), "name": "head"}], lr=1e-3)


def test_the_schedule_scales_each_groups_own_rate(tiny, command):
    halved = options("trainer=groups", "train.stage1.train.lr=5e-4")
    result = tiny(*halved)
    rates = [(line["lr/encoder"], line["lr/head"]) for line in step_lines(result.folder).values()]
    assert [head for _, head in rates[:6]] == [1e-3] * 3 + [5e-4] * 3
    assert [encoder / head for encoder, head in rates] == pytest.approx([0.1] * 12)
    assert "lr 0.0001 / 0.001" in result.out

    expected = checkpoint(result.folder, 12)
    for step in range(5, 13):  # into a stage that the optimizer was not made in
        (result.folder / f"checkpoints/step_{step:08d}.safetensors").unlink()
    assert_identical(checkpoint(command(*PLUGIN, "--resume", result.folder).folder, 12), expected)

    frozen = tiny(*halved, "--set", "train.share=0").folder
    first, last = (part_of(checkpoint(frozen, step), "model.layers.") for step in (1, 12))
    assert [torch.equal(first[name], last[name]) for name in ("0.weight", "3.weight")] == [True, False]
    assert "move it into the model" in tiny(*halved, "--set", "train.share=-1").refusal()


class Counting(torch.optim.SGD):
    """It takes an argument, and keeps a figure in its groups, as Prodigy does."""

    def __init__(self, parameters, fading):
        super().__init__(parameters, lr=0.1)
        self.fading = fading

    def step(self):
        for group in self.param_groups:
            group["share"] = self.fading * group.get("share", 1)
            for each in (each for each in group["params"] if each.grad is not None):
                each.grad *= group["share"]
        super().step()


@plugins.register_trainer("counting")
class WithCounting(plugins.StagedTrainer):
    def make_optimizer(self):
        return Counting(self.model.parameters(), 0.5)


def test_a_plug_ins_own_optimizer_resumes_and_is_sharded(forked):
    folder = forked(*TINY, *options("trainer=counting", "train.epoch_num=1")).folder
    expected = checkpoint(folder, 3)
    for step in (2, 3):
        (folder / f"checkpoints/step_{step:08d}.safetensors").unlink()
    forked(*PLUGIN, "--plugin", __name__, "--resume", folder, "--nproc", 2, "--set", "parallel.strategy=zero1")
    assert expected["optimizer.group 0/share"] == 0.125
    torch.testing.assert_close(checkpoint(folder, 3), expected, rtol=0, atol=1e-6)


def test_a_groups_other_settings_are_its_own_too():
    config = config_of(TINY_CONFIG, "train.stage1.train.weight_decay=2e-6")
    first, second, cycling = plan_phases(config)
    optimizer = plugins.StagedTrainer(torch.nn.Linear(1, 1), first.config).make_optimizer()
    optimizer.param_groups[0].update(weight_decay=0.5, betas=(0.5, 0.9), lr=optimizer.param_groups[0]["lr"] / 10)
    found = []
    for phase in (first, second, cycling):
        tune(optimizer, phase, phase.steps.start)
        found.append([optimizer.param_groups[0][key] for key in ("lr", "weight_decay", "betas")])
    assert found[:2] == [[1e-4, 0.5, (0.5, 0.9)], [1e-4, 1.0, (0.5, 0.9)]]
    assert found[2][2] == pytest.approx((19 / 28, 0.9))  # the config's odds have gone from 9 to 19


@pytest.mark.parametrize("split", [("--nproc", 2), ("--set", "train.accumulate=2")])
def test_batch_norm_is_never_given_a_part_of_the_batch(forked, split):
    normed = (*TINY, *options("model.type=normed", "train.epoch_num=1"))
    assert "layers.1 normalises by the statistics of the whole batch" in forked(*normed, *split).refusal()
    frozen = (*normed, "--set", "train.freeze_batch_norm=true")
    whole, parts = (part_of(checkpoint(forked(*frozen, *more).folder, 3), "model.") for more in ((), split))
    torch.testing.assert_close(parts, whole, rtol=0, atol=1e-5)
    assert whole["layers.1.num_batches_tracked"] == 0


def test_on_gpus_batch_norm_is_synchronized():
    model = Normed(TinyConfig(type="normed"))
    before = model.state_dict(keep_vars=True)
    check_norms(model, config_of(TINY_CONFIG), 2, torch.device("cuda"))
    synchronize_norms(model, dist.group.WORLD)
    assert type(model.layers[1]) is torch.nn.SyncBatchNorm
    assert all(before[name] is value for name, value in model.state_dict(keep_vars=True).items())


def test_running_statistics_count_each_pass_of_a_good_step_once(tiny):
    normed = options("model.type=normed", "train.epoch_num=1", "trainer=faulty", "train.fault_steps=[3]")
    plain = tiny(*normed).folder
    assert_identical(
        checkpoint(tiny(*normed, "--set", "train.activation_checkpointing=true").folder, 3), checkpoint(plain, 3)
    )
    skipping = tiny(*normed, "--set", "train.fault=nan").folder
    assert_identical(checkpoint(skipping, 3), checkpoint(plain, 2))


RAFT = ('model={"type": "raft", "size": "small", "iterations": 6}', "train.epoch_num=1", "train.epoch_size=1")


def test_too_few_weights_for_the_estimates_are_refused_in_a_new_run_only(tiny, command):
    assert "gives 6 estimates, but loss.w_ph_scales has weights for only 5" in tiny(*options(*RAFT)).refusal()
    folder = tiny(*options(*RAFT, "loss.gamma=0.8")).folder
    stored = json.loads((folder / "config.json").read_text())
    del stored["loss"]["gamma"]
    stored["train"]["epoch_num"] = 2
    (folder / "config.json").write_text(json.dumps(stored))
    assert list(step_lines(command(*PLUGIN, "--resume", folder).folder)) == [1, 2]
    assert command(*PLUGIN, "--resume", folder, "--set", "train.epoch_num=3").code == 0


def test_gamma_weighs_every_estimate():
    first, second, *_ = scene_tensors(size=(32, 48))
    flows = plugins.Flows(*(list(torch.randn(7, 1, 2, 32, 48)) for _ in range(2)))
    settings = ("loss.gamma=0.5", f"loss.w_ph_scales={[0.5**place for place in range(7)]}")
    assert_identical(*(get_loss(config_of(TINY_CONFIG, each).loss)(flows, first, second).terms for each in settings))


def test_views_of_one_name_are_summed(tiny, monkeypatch):
    short = options("train.stage1.epoch=0", "train.epoch_num=1", "train.epoch_size=1")
    once, views = step_lines(tiny(*short).folder)[1], plugins.StagedTrainer.self_teaching_views
    monkeypatch.setattr(plugins.StagedTrainer, "self_teaching_views", lambda *given: 2 * [*views(*given)])
    assert step_lines(tiny(*short).folder)[1]["loss/crop"] == pytest.approx(2 * once["loss/crop"])


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (["data.train.0.epochs=0", "train.lr=0.1"], "the rate follows train.lr_scheduler.params.max_lr"),
        (["data.train.0.epochs=0", "train.momentum=0.5"], "the schedule or a stage replaces it"),
        (["train.optim=sgd", "train.beta=0.5"], "the optimizer does not take it"),
        (['train.optim_params={"weight_decay": 0}', "train.weight_decay=0.1"], "the optimizer does not take it"),
        (["loss.gamma=0.8", "loss.w_ph_scales=[1]"], "loss.gamma weighs the estimates"),
        (["train.stage1.epoch=0", "loss.w_l1=1"], "a stage replaces it"),
    ],
)
def test_a_setting_that_can_have_no_effect_is_refused(tiny, tmp_path, settings, reason):
    line = tiny(*options(*settings)).refusal()
    assert f"{settings[-1].partition('=')[0]} can have no effect" in line
    assert reason in line
    assert not list(tmp_path.iterdir())


def test_so_is_one_that_a_fork_has_left_behind_or_that_a_file_gives(tiny, command):
    fork = (*PLUGIN, "--resume", tiny().folder, "--checkpoint", 9)
    for setting in ("loss.w_l1=1", "train.stage1.epoch=2", "train.pretrained_model=other"):
        assert "can have no effect" in command(*fork, "--set", setting).refusal()
    assert command(*fork, "--set", "loss.w_sm=2").code == 0
    Path("mine.json").write_text('{"base_configs": "demo", "train": {"lr": 0.1}}')
    assert "mine.json: train.lr can have no effect" in command("-c", "mine.json").refusal()


EDITED = """
from pathlib import Path
from tacitflow import plugins
from tests.tiny_plugin import Scene, ScenesConfig
import edited_helper

class Own(Scene):
    def frames(self):
        return [each * edited_helper.GAIN for each in super().frames()]

@plugins.register_dataset("edited")
def edited(config):
    Path("edited_helper.py").write_text("GAIN = 0")
    return plugins.Data([plugins.PairSet("own", [Own(ScenesConfig(size=(32, 48)), "train", 0)])])
"""


def test_a_run_keeps_each_version_of_its_plug_in_and_runs_the_one_that_it_started_with(process, command, monkeypatch):
    """The helper is edited after the start, and before the loader's worker imports it."""
    Path("edited.py").write_text(EDITED)
    Path("edited_helper.py").write_text("GAIN = 1")
    settings = options('data={"type": "edited"}', "train.epoch_num=1", "train.workers=1")
    folder = process(*TINY, *settings, "--plugin", "edited.py").folder
    assert step_lines(folder)[3]["loss/l1"] > 0

    (folder / "checkpoints/step_00000003.safetensors").unlink()
    monkeypatch.setattr(sys, "path", deepcopy(sys.path))
    result = command(*PLUGIN, "--resume", folder, "--plugin", "edited.py")
    assert step_lines(folder)[3]["loss/l1"] == 0
    assert result.err.count("has changed") == result.err.count("edited_helper has changed; steps from 3 on") == 1
    starts = json.loads((folder / "run.json").read_text())["starts"]
    kept = {start["step"]: (folder / start["plugins"]["edited_helper"]).read_text() for start in starts}
    assert kept == {0: "GAIN = 1", 2: "GAIN = 0"}
    assert f"from step 3 on as in {starts[1]['plugins']['edited']}" in (folder / "train.log").read_text()
