"""Half precision, activation checkpointing and --dry-run."""

import re

import pytest
import torch

from tacitflow.models.network import get_model
from tacitflow.ops import gpu
from tacitflow.trainer import learner
from tacitflow.trainer.forward import recompute_blocks, use_half_precision
from tacitflow.trainer.parallel.trace import trace_modules
from tacitflow.trainer.run.checkpoints import read_checkpoint
from tests.support import (
    NEEDS_GPU,
    PLUGIN,
    TINY,
    TINY_CONFIG,
    assert_identical,
    checkpoint,
    config_of,
    options,
    step_lines,
)

DEVICES = ["cpu", pytest.param("cuda", marks=[NEEDS_GPU, pytest.mark.gpu])]
MODELS = {"tiny": [], "pwclite": ["model.type=pwclite"], "tacit": ["model.type=tacit"]}


def model_of(name):
    torch.manual_seed(0)
    return get_model(config_of(TINY_CONFIG, *MODELS[name]).model)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("model", ["pwclite", "tacit"])
def test_half_precision_trains_close_to_fp32(tiny, model, precision, device):
    short = options(*MODELS[model], "train.epoch_num=2", "train.epoch_size=1", "train.batch_size=1")
    short += [*options("data.scenes.val_count=1", "train.val_epoch_size=2"), "--device", device]
    exact, rough = (tiny(*short, "--set", f"train.precision={each}").folder for each in ("fp32", precision))
    for ours, theirs in zip(step_lines(rough).values(), step_lines(exact).values(), strict=True):
        assert ours["loss"] != theirs["loss"]
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=0.03)
    assert step_lines(rough)[1]["grad_norm"] == pytest.approx(step_lines(exact)[1]["grad_norm"], rel=0.2)
    assert {each.dtype for each in checkpoint(rough, 2).values()} == {torch.float32}


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("name", ["pwclite", "tacit"])
def test_half_precision_works_with_the_types_that_the_gpu_kernels_give(name, precision, monkeypatch):
    """Autocast does not reach into a kernel. Their references stand in for them, as Triton's interpreter is slow."""
    monkeypatch.setattr(gpu, "kernel", lambda name, reference, first: torch.autocast("cpu", enabled=False)(reference))
    model, frames = model_of(name), torch.rand(2, 1, 3, 64, 64)
    with torch.no_grad():
        exact = model(*frames).forward[0]
        use_half_precision(model, torch.device("cpu"), precision)
        assert 0 < (model(*frames).forward[0] - exact).abs().median() < 0.1 * exact.abs().median()


def test_flows_leave_a_half_precision_model_in_fp32():
    use_half_precision(model := model_of("tiny"), torch.device("cpu"), "bf16")
    flows = model(*torch.rand(2, 1, 3, 8, 8), both_ways=True)
    assert flows.forward[0].dtype == flows.backward[0].dtype == torch.float32


def test_an_overflow_in_fp16_lowers_the_scale_and_costs_no_step(tiny, command, monkeypatch):
    monkeypatch.setattr(learner, "FIRST_SCALE", 2.0**30)
    monkeypatch.setattr(learner, "SCALE_DOUBLES", 5)
    result = tiny("--set", "train.precision=fp16")
    folder = result.folder
    states = [read_checkpoint(str(path)).state for path in sorted(folder.glob("checkpoints/*"))]
    assert "Skipped" not in result.err
    assert 1 < states[0].loss_scale < 2.0**30
    assert states[4].loss_scale > states[3].loss_scale
    assert step_lines(folder)[1]["grad_norm"] == pytest.approx(step_lines(tiny().folder)[1]["grad_norm"], rel=0.02)
    expected = checkpoint(folder, 12)
    (folder / "checkpoints/step_00000012.safetensors").unlink()
    assert_identical(checkpoint(command(*PLUGIN, "--resume", folder).folder, 12), expected)


@pytest.mark.parametrize("name", ["pwclite", "tacit"])
def test_recomputing_saves_fewer_activations_and_gives_the_same_gradient(name):
    frames = torch.rand(2, 1, 3, 64, 128, generator=torch.Generator().manual_seed(0))

    def run(model):
        saved = {}

        def note(tensor):
            if not any(tensor is each for each in model.parameters()):
                saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            flows = model(*frames, both_ways=True)
        loss = sum(each.square().mean() for kind in flows[:4] for each in kind)  # flows, uncertainty and matches
        return sum(saved.values()), torch.autograd.grad(loss, list(model.parameters()))

    plain_bytes, expected = run(model := model_of(name))
    recompute_blocks(model, trace_modules(model, (64, 128)))
    fewer_bytes, gradients = run(model)
    assert fewer_bytes < 0.5 * plain_bytes
    torch.testing.assert_close(gradients, expected)


def test_a_dry_run_times_every_stage_and_writes_nothing(process, tmp_path):
    long = options("train.epoch_size=10000", "parallel.strategy=zero3")
    result = process(*TINY, *long, "--dry-run", "--nproc", 2, "--run-dir", "run")
    stages = re.findall(r"(\w+) on scenes: (\S+) s a step, .*peak memory [\d,]+ / [\d,]+ MB by rank", result.out)
    assert (result.code, [name for name, _ in stages]) == (0, ["base", "stage1", "stage1"])
    hours, minutes, seconds = map(int, re.search(r"Estimated length: (\d+):(\d+):(\d+)", result.out).groups())
    total = sum(float(took) * steps for (_, took), steps in zip(stages, (10000, 10000, 20000), strict=True))
    assert 3600 * hours + 60 * minutes + seconds == pytest.approx(total, rel=0.01)
    assert not list(tmp_path.iterdir())
