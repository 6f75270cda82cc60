import pytest
import torch
from safetensors.torch import load_file

from tacitflow.config.schedules import OneCycleConfig
from tacitflow.config.schema import TORCH_OPTIMIZERS, TrainConfig
from tacitflow.config.stages import plan_phases
from tacitflow.models.weights import read_weights
from tacitflow.trainer.optim.optimizers import make_optimizer, tune
from tacitflow.trainer.optim.schedules import one_cycle, rate_and_momentum
from tests.support import PLUGIN, TINY_CONFIG, assert_identical, checkpoint, config_of, options, part_of


@pytest.mark.parametrize("name", TORCH_OPTIMIZERS)
def test_each_optimizer_trains_and_resumes_exactly(tiny, command, name):
    folder = tiny(*options(f"train.optim={name}", "train.epoch_num=1", "model.type=knotty")).folder
    expected = checkpoint(folder, 3)
    assert not torch.equal(expected["model.head.weight"], checkpoint(folder, 2)["model.head.weight"])
    (folder / "checkpoints/step_00000003.safetensors").unlink()
    assert_identical(checkpoint(command(*PLUGIN, "--resume", folder).folder, 3), expected)


def test_settings_reach_torchs_optimizers():
    def group_of(*settings):
        phase = plan_phases(config_of(TINY_CONFIG, "train.weight_decay=0.1", *settings))[0]
        tune(optimizer := make_optimizer(torch.nn.Linear(1, 1), phase.config.train), phase, 0)
        return {"kind": type(optimizer), **optimizer.param_groups[0]}.items()

    sgd = {"kind": torch.optim.SGD, "momentum": 0.9, "weight_decay": 0.1, "lr": 1e-3}
    assert sgd.items() <= group_of("train.optim=SGD")
    assert {"kind": torch.optim.AdamW, "fused": True, "weight_decay": 0.1}.items() <= group_of("train.optim=adamw")
    given = group_of("train.optim=RMSprop", 'train.optim_params={"centered": true, "momentum": 0.5}')
    assert {"centered": True, "momentum": 0.5}.items() <= given


def test_a_part_learns_at_its_own_rate_or_not_at_all(tiny):
    def moves(*settings):
        once = ("train.epoch_num=1", "train.epoch_size=1", "train.lr_scheduler=null", "train.lr=0.1")
        folder = tiny(*options("model.type=knotty", "train.optim=sgd", *once, *settings)).folder
        first, last = (read_weights(f"{folder}/{name}.safetensors").tensors for name in ("first", "last"))
        return {name: last[name] - first[name] for name in first}

    usual, own = moves(), moves('train.part_rates={"encoder": 0, "head": 3}')
    assert usual["head.weight"].any() & usual["encoder.0.weight"].any()
    assert not any(each.any() for each in part_of(own, "encoder.").values())
    torch.testing.assert_close(own["head.weight"], 3 * usual["head.weight"], rtol=0.01, atol=1e-7)
    assert "did you mean 'layers'" in tiny("--set", "train.part_rates.layer=2").refusal()
    assert "the whole network" in tiny("--set", "train.part_rates.layers=0").refusal()


def test_a_fork_to_another_optimizer_starts_it_afresh(tiny, command):
    parent = tiny("--set", "train.optim=sgd").folder
    fork = command(*PLUGIN, "--resume", parent, "--checkpoint", 4, "--set", "train.optim=adam").folder
    assert checkpoint(fork, 5)["optimizer.layers.0.bias/step"] == 1


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("train.optim=adamww", "did you mean 'adamw'?"),
        ("train.optim=LBFGS", "'LBFGS' cannot train here"),
        ('train.optim_params={"nesterov": true}', "does not suit adam"),
        ('train.optim_params={"lr": 1}', "the rate is train.lr"),
        ("train.lr_scheduler.module=step", "train.lr_scheduler: its module must be constant, OneCycleLR"),
        ("train.lr_scheduler.module=exponential", "train.lr_scheduler.params: a value is required"),
        ("train.lr_scheduler.params.maxlr=1", "params.maxlr: there is no such key; did you mean 'max_lr'?"),
    ],
)
def test_a_mistake_is_refused_before_the_start(tiny, tmp_path, setting, complaint):
    assert complaint in tiny("--set", setting).refusal()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("scheduler", "shares"),
    [
        ('{"module": "constant"}', [1, 1, 1, 1, 1, 1]),
        ('{"module": "cosine", "params": {"pct_start": 0.3333333}}', [0.5, 1, 1, 0.853553, 0.5, 0.146447]),
        ('{"module": "exponential", "params": {"gamma": 0.125, "pct_start": 0.5}}', [1, 1, 1, 1, 0.5, 0.25]),
    ],
)
def test_a_schedule_replaces_the_inherited_one(scheduler, shares):
    last = plan_phases(config_of(TINY_CONFIG, f"train.lr_scheduler={scheduler}"))[-1]
    assert [rate_and_momentum(last, step)[0] / 1e-3 for step in last.steps] == pytest.approx(shares, rel=1e-5)


def test_the_moving_average_is_handed_out_and_leaves_training_alone(tiny, command):
    plain, folder = tiny().folder, tiny("--set", "train.ema=0.5").folder
    before, after = checkpoint(folder, 11), checkpoint(folder, 12)
    assert_identical(part_of(after, "model."), part_of(checkpoint(plain, 12), "model."))
    for name, value in part_of(after, "average.").items():
        torch.testing.assert_close(value, (before[f"average.{name}"] + after[f"model.{name}"]) / 2, rtol=0, atol=1e-7)
    assert_identical(part_of(load_file(folder / "last.safetensors"), "model."), part_of(after, "average."))
    (folder / "checkpoints/step_00000012.safetensors").unlink()
    assert_identical(checkpoint(command(*PLUGIN, "--resume", folder).folder, 12), after)


def test_weights_and_biases_have_their_own_decay():
    model = torch.nn.Linear(1, 1)
    optimizer = make_optimizer(model, TrainConfig())
    tune(optimizer, plan_phases(config_of("base_kitti", "train.bias_decay=0.5", "train.momentum=0.8"))[0], 0)
    found = [
        (group["params"][0], group["weight_decay"], group["betas"], group["eps"]) for group in optimizer.param_groups
    ]
    assert found == [(model.weight, 1e-6, (0.8, 0.999), 1e-7), (model.bias, 0.5, (0.8, 0.999), 1e-7)]


@pytest.mark.parametrize("strategy", ["linear", "cos"])
@pytest.mark.parametrize(("steps", "share"), [(200, 0.05), (37, 0.3), (4, 0.05)])
def test_one_cycle_is_torchs(strategy, steps, share):
    cycle = OneCycleConfig(max_lr=4e-4, pct_start=share, anneal_strategy=strategy)
    optimizer = torch.optim.Adam([torch.zeros(1)])
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, total_steps=steps, **cycle.model_dump())
    for step in range(steps):
        group = optimizer.param_groups[0]
        assert one_cycle(cycle, step, steps) == pytest.approx((group["lr"], group["betas"][0]))
        optimizer.step()
        scheduler.step()


@pytest.mark.parametrize(("steps", "share"), [(1, 0.3), (20, 0.05), (5, 1.0), (5, 0.0)])
def test_one_cycle_survives_a_phase_of_no_length(steps, share):
    cycle = OneCycleConfig(max_lr=1.0, pct_start=share)
    assert all(0 < one_cycle(cycle, step, steps)[0] <= 1 for step in range(steps))
