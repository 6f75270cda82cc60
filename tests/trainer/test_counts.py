"""What the step of every shipped recipe asks of a GPU. The meta device stands in for one, and holds no values."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks import gpu
from benchmarks.counting import META, count
from benchmarks.workloads import BUILDERS, FIT_KEYS, Setup, learner_of
from tacitflow.config.checking import check_config
from tacitflow.config.layers import keyed_layer, read_layers
from tacitflow.config.schema import TORCH_OPTIMIZERS
from tacitflow.config.stages import plan_phases
from tacitflow.datasets.loading.batches import Batch
from tacitflow.methods.selection import StageMethods
from tacitflow.models.network import get_model
from tacitflow.trainer.parallel.trace import ModuleTrace
from tacitflow.utils.ranks import Ranks
from tests.mps import not_on_mps
from tests.support import REPO, TINY_CONFIG, config_of

FEWER_TURNS = {
    "raft": {"model.iterations": 1},
    "u2flow": {"model.iterations": 2},
    "tacit": {"methods.collage.size": [16, 16]},
}


def switches(value):
    """What decides a step's path: every number only as whether it is zero. A flip is a number in an affine map."""
    if isinstance(value, dict):
        return tuple((key, switches(each)) for key, each in value.items() if key != "vflip")
    if isinstance(value, list | tuple):
        return tuple(map(switches, value))
    return value if isinstance(value, str) else bool(value)


def shipped_phases():
    for path in sorted((REPO / "configs").glob("*.json")):
        keys = FIT_KEYS if path.stem == "fit" else {"data.footage": ["unused"]} if path.stem.startswith("fit") else {}
        layers = [*read_layers(path.stem), keyed_layer("the test", keys)]
        layers.append(keyed_layer("the test", FEWER_TURNS.get(check_config(layers).model.type, {})))
        yield from ((f"{path.stem} {n}", phase) for n, phase in enumerate(plan_phases(check_config(layers))))


def distinct_stages():
    kinds = {}
    for name, phase in shipped_phases():
        config, methods = phase.config, StageMethods(phase.config).with_terms.values()
        parts = config.model, config.loss, config.data.at_cfg, *(method.config for method in methods)
        kinds.setdefault(switches([config.train.optim, *(part.model_dump() for part in parts)]), (name, phase))
    return dict(kinds.values())


STAGES = distinct_stages()


def batch_for(phase, samples):
    methods = StageMethods(phase.config)
    size = (18, 22) if phase.config.model.type == "tacit" else (387, 837)  # which every crop fits, and no level divides

    def zeros(*shape, dtype=None):
        return torch.zeros(samples, *shape, dtype=dtype, device=META)

    given = {"segments": zeros(2, *size, dtype=torch.long), "labels": zeros(3, *size), "uncropped": zeros(2, 3, *size)}
    given = {name: each for name, each in (given | {"truth": zeros(3, *size)}).items() if name in methods.needs}
    given |= {"box": zeros(4, dtype=torch.long)} if "uncropped" in given else {}
    extras = {name: zeros(method.channels, *size) for name, method in methods.loaders.items()}
    return Batch(zeros(3, *size), zeros(3, *size), 0, phase.steps[-1], range(samples), extras=extras, **given)


def stepping(phase):
    return learner_of(get_model(phase.config.model), phase, Ranks(META), ModuleTrace()).step


@pytest.mark.slow
@pytest.mark.parametrize("name", STAGES)
def test_a_recipes_step_reads_nothing_back_and_does_not_grow_with_the_batch(name):
    step, (small, large) = stepping(STAGES[name]), (batch_for(STAGES[name], samples) for samples in (2, 4))
    assert not_on_mps(lambda: step(small)) == set()
    few = count(lambda: step(small), warm=True).totals()
    many = count(lambda: step(replace(large, seed=1)), warm=True).totals()
    assert few["host_reads"] == 0
    assert many == few


@pytest.mark.parametrize("setting", [*(f"train.optim={name}" for name in TORCH_OPTIMIZERS), "train.precision=fp16"])
def test_no_optimizer_needs_a_read_but_adafactor_which_makes_its_own(setting, monkeypatch):
    monkeypatch.setattr("tacitflow.trainer.forward.use_half_precision", lambda *_: None)  # meta has no autocast
    phase = plan_phases(config_of(TINY_CONFIG, setting, "train.ema=0.9", "loss.w_ssim=0", "loss.w_sm=0"))[0]
    step, batch = stepping(phase), batch_for(phase, 1)
    assert bool(count(lambda: step(batch)).host_reads) == setting.endswith("adafactor")


def counts_of(case, size=None):
    return count(BUILDERS[case](Setup(case, False, "meta", 2, size, "", 0))()).totals()


@pytest.mark.slow
@pytest.mark.xfail(strict=True, reason="today's network takes 10,281 without Triton's kernels")
def test_the_tacit_step_takes_at_most_6000_operations():
    assert counts_of("tacit")["operations"] <= 6000


def test_the_built_in_model_uploads_only_the_frames_and_reads_only_the_flow_and_whether_to_align():
    counts = counts_of("inference", (48, 48))
    assert (counts["uploads"], counts["host_reads"]) == (2, 2)


def test_every_way_to_and_from_the_device_is_counted():
    own = torch.zeros(3, device=META)
    reads = (own[0].item, own.tolist, own.cpu, own.nonzero, lambda: bool(own[0]), lambda: own[own > 0])
    uploads = (lambda: own.new_tensor([1]), lambda: own.new_tensor(np.ones(2)), lambda: torch.ones(1).to(META))
    uploads += (lambda: own.copy_(torch.ones(3)), lambda: own[[0, 2]], lambda: own[torch.tensor([0])])
    assert [count(each).host_reads.total() for each in (*reads, *uploads)] == [1] * len(reads) + [0] * len(uploads)
    assert [count(each).uploads.total() for each in uploads] == [1] * len(uploads)
    assert count(lambda: (own + 1)[1:].view(2, 1).sum()).totals() == {"operations": 2, "host_reads": 0, "uploads": 0}


def test_a_part_of_the_gpu_script_fails_if_it_is_stuck_or_its_result_is_not_finite():
    assert gpu.run(gpu.Part("", 0.1, "-S -c __import__('time').sleep(60)"), [])[:2] == (False, "stopped after 0 s")
    for value, passed in (("1", True), ("NaN", False)):
        assert gpu.run(gpu.Part("", 60, f"""-S -c print('{{"fast_result":{value}}}')"""), []).passed == passed


def test_the_gpu_script_keeps_its_results_when_it_is_stopped(tmp_path, monkeypatch):
    def run(part, _):
        return gpu.Result(True, "ran", {"speedup": 2.5}) if part.name == "masks" else sys.exit(143)

    monkeypatch.setattr(gpu, "run", run)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["gpu.py", "--device", "cpu", "--only", "masks", "smurf"])
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        gpu.main()
    masks, smurf = (tmp_path / "results/gpu.md").read_text().splitlines()[-2:]
    assert ("| 2.5 |" in masks, smurf.endswith("| not finished |")) == (True, True)


def test_the_loader_draws_ahead_all_that_a_recipes_step_asks_for(monkeypatch):
    phase = plan_phases(config_of("unsamflow_kitti", 'model={"type": "tiny"}'))[-1]
    batch = batch_for(phase, 2)
    ahead = StageMethods(phase.config).draws(tuple(batch.first.shape[2:]))
    batch = replace(batch, drawn={(purpose, draw): draw(batch.rngs(purpose)) for purpose, draw in ahead})
    monkeypatch.setattr(Batch, "rngs", lambda _, purpose: pytest.fail(f"The step draws for {purpose}."))
    step = stepping(phase)
    count(lambda: step(batch), warm=True)
