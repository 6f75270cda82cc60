"""Every layout computes what one process does, holds only its share, and reads every other's checkpoints."""

import shutil
from itertools import product
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tacitflow.config.schema import ParallelConfig
from tacitflow.models.network import get_model
from tacitflow.trainer.launch.start import launch
from tacitflow.trainer.parallel.tensor import plan_splits
from tacitflow.trainer.parallel.trace import trace_modules
from tests.many_runs import held, request_for, run_all
from tests.support import (
    ADDITIONS,
    SMURF,
    TINY_CONFIG,
    assert_identical,
    checkpoint,
    checkpoint_steps,
    config_of,
    options,
    part_of,
    step_lines,
)

TOLERANCE = 5e-4  # of the distance that training has moved the weights
# Muon magnifies rounding in a gradient's weakest directions. In RAFT's few cells and in a segment's maximum, rounding
# can tip a choice that a whole channel hangs on.
WIDER = {"tacit": 5e-3, "raft": 5e-3, "unsamflow": 5e-3}
GPU_TOLERANCE = 5e-3  # the reference runs on the CPU, whose kernels round otherwise
BATCHED = ("trainer=batched",)  # the CPU then works on whole batches, as a GPU does

QUICK = ("train.val_epoch_size=9", "data.scenes.val_count=1", "train.save_iter=3")
SHORT = (*QUICK, "train.epoch_size=1")  # two steps on each train set, three of them with self-teaching
# At the tiny config's rate some runs are chaotic: rounding alone sets two of them apart within four steps.
GENTLE = ("train.lr=2e-5", "train.lr_scheduler.params.max_lr=4e-5")
MODELS = {
    "knotty": (
        "model.type=knotty",
        "train.ema=0.9",
        "train.max_grad_norm=0.01",
        "train.epoch_size=2",
        "methods.averaged={}",
        *QUICK,
    ),
    "adamw": ("model.type=knotty", "train.optim=adamw", *GENTLE, *SHORT),
    "batched": ("model.type=knotty", *BATCHED, *ADDITIONS, "train.stage1.loss.w_homography=0", *GENTLE, *SHORT),
    "pwclite": ("model.type=pwclite", "model.standardize_features=true", "train.optim=sgd", *SHORT),
    "unsamflow": (
        *("model.type=pwclite", "model.standardize_features=true", "model.add_mask_corr=true"),
        *("train.optim=sgd", *GENTLE),
        *ADDITIONS,
        *SHORT,
    ),
    "raft": (
        'model={"type": "smooth_raft", "size": "small", "iterations": 2, "uncertainty": true}',
        *("train.optim=sgd", *GENTLE),
        *SMURF,
        *("data.scenes.size=[64, 96]", "data.data_aug.para_crop=[64, 80]"),
        *SHORT,
    ),
    "tacit": (
        *("model.type=tacit", "train.optim=muon", *GENTLE),
        'methods.collage={"size": [32, 32], "views": 1}',
        *SHORT,
    ),
}
LAYOUTS = {
    "ddp": ("parallel.bucket_mb=0.001",),
    "zero1": ("parallel.strategy=zero1",),
    "zero2": ("parallel.strategy=zero2",),
    "zero3": ("parallel.strategy=zero3",),
    "offload": ("parallel.strategy=zero3", "parallel.offload=true"),
    "tensor": ("parallel.tensor=2",),
    "accumulate": ("train.accumulate=2",),
    "recompute": ("train.activation_checkpointing=true",),
}
# One rank's loss is NaN in the second of three steps.
BAD_STEP = (*QUICK, "train.epoch_num=1", "train.optim=muon", "train.ema=0.5", "train.print_freq=9")
BAD_STEP += ("trainer=faulty", "train.fault=nan", "train.fault_steps=[2]", "train.fault_slot=1")
SKIPPING = ("zero1", "zero3")
CASES = {
    2: {
        "knotty": ["ddp", "zero1", "zero2", "zero3", "tensor", "zero1+accumulate", "offload+accumulate+recompute"],
        "adamw": ["zero3"],
        "batched": ["accumulate"],
        "pwclite": ["zero3+recompute", "tensor"],
        "unsamflow": ["zero3+accumulate+recompute", "tensor"],
        "raft": ["zero1", "zero3+recompute", "tensor"],
        "tacit": ["zero1", "zero3+recompute"],
    },
    4: {
        "knotty": ["tensor", "offload", "tensor+zero1", "tensor+zero3+accumulate"],
        "batched": ["tensor"],
        "tacit": ["tensor+zero2"],
    },
}


def settings_of(model, layout):
    return [*MODELS[model], *(setting for part in layout.split("+") if part for setting in LAYOUTS[part])]


def alone(folder, *settings, **more):
    return Path(launch(request_for(folder, *settings, **more), torch.device("cpu"), 1))


def drift(folder, reference, prefix="model.", suffix=""):
    """How far a run ends from the reference, over how far that has moved."""
    step = checkpoint_steps(reference)[-1]
    ours, theirs = (part_of(checkpoint(each, step), prefix) for each in (folder, reference))
    first = part_of(load_file(reference / "first.safetensors"), "model.")
    assert {name: each.shape for name, each in ours.items()} == {name: each.shape for name, each in theirs.items()}
    theirs = {name: value for name, value in theirs.items() if name.endswith(suffix)}
    gap, moved = (
        torch.cat([(each.get(name, 0) - value).flatten() for name, value in theirs.items()]) for each in (ours, first)
    )
    return float(gap.norm() / moved.norm())


def cut_at(folder, step, copy):
    shutil.copytree(folder, copy)
    for later in checkpoint_steps(copy):
        if later > step:
            (copy / f"checkpoints/step_{later:08d}.safetensors").unlink()
    return copy


def check_layouts(tmp_path, count, device="cpu", tolerance=TOLERANCE, more=()):
    cases = [(model, layout) for model, layouts in CASES[count].items() for layout in layouts]
    references = {model: alone(tmp_path / model, *MODELS[model], *more) for model in CASES[count]}
    requests = [request_for(tmp_path / "_".join(case), *settings_of(*case), *more) for case in cases]
    for layout in CASES[count]["knotty"]:  # one process's checkpoint, resumed under each layout
        folder = cut_at(references["knotty"], 6, tmp_path / f"into_{layout}")
        requests.append(request_for(folder, *settings_of("knotty", layout), *more))
    skipping = SKIPPING if (count, device) == (2, "cpu") else ()
    for layout, way in product(skipping, ("at_once", "deferred")):
        requests.append(request_for(tmp_path / f"{layout}_{way}", *BAD_STEP, *LAYOUTS[layout]))
    run_all(requests, count, tmp_path, device)

    for layout in skipping:
        at_once, deferred = (checkpoint(tmp_path / f"{layout}_{way}", 3) for way in ("at_once", "deferred"))
        assert_identical(deferred, at_once)
        assert deferred["optimizer.layers.0.weight/step"] == 2

    drifts = {}
    for model, layout in cases:
        folder, reference = tmp_path / f"{model}_{layout}", references[model]
        drifts[model, layout] = drift(folder, reference)
        norms = [[line["grad_norm"] for line in step_lines(each).values()] for each in (folder, reference)]
        assert norms[0] == pytest.approx(norms[1], rel=10 * tolerance), (model, layout)
        if model == "batched":
            caches = [part_of(checkpoint(each, 4), "methods.key_objects.") for each in (folder, reference)]
            assert len(caches[0]) == 6
            torch.testing.assert_close(*caches, rtol=0, atol=1)  # of 255
    for layout in CASES[count]["knotty"]:
        back = alone(cut_at(tmp_path / f"knotty_{layout}", 6, tmp_path / f"from_{layout}"), *MODELS["knotty"], *more)
        for folder in (tmp_path / f"into_{layout}", back):
            for part in (
                ("model.", ""),
                ("average.", ""),
                ("methods.averaged.", ""),
                ("optimizer.", "/exp_avg"),
                ("optimizer.", "/exp_avg_sq"),
            ):
                drifts[folder.name, *part] = drift(folder, references["knotty"], *part)
    print(drifts)
    limits = {case: max(tolerance, WIDER.get(case[0], 0)) for case in drifts}
    assert {case: value for case, value in drifts.items() if not value < limits[case]} == {}


def shares(folder, whole, count):
    """The most that any rank holds, of what one process would."""
    return {kind: max(held(folder, rank)[kind] for rank in range(count)) / whole[kind] for kind in whole}


@pytest.mark.slow
def test_two_ranks(tmp_path):
    check_layouts(tmp_path, 2)
    whole = held(tmp_path / "knotty_ddp", 0)
    expected = {  # weights, gradients, optimizer, and weights between the forward and the backward pass
        "zero1": [1, 1, 0.5, 1],
        "zero2": [0.5, 0.5, 0.5, 1],
        "zero3": [0.5, 0.5, 0.5, 0.5],
    }
    for layout, wanted in expected.items():
        found = shares(tmp_path / f"knotty_{layout}", whole, 2)
        found = [found[kind] for kind in ("weights", "gradients", "optimizer", "after forward")]
        assert found == pytest.approx(wanted, abs=0.1 if layout == "zero1" else 0.01), layout
    pwclite = 4 * sum(each.numel() for each in load_file(tmp_path / "pwclite/first.safetensors").values())
    for layout in ("tensor", "zero3+recompute"):
        assert max(shares(tmp_path / f"pwclite_{layout}", dict.fromkeys(whole, pwclite), 2).values()) < 0.51


@pytest.mark.slow
def test_four_ranks(tmp_path):
    check_layouts(tmp_path, 4)
    whole = {"after forward": 4 * sum(each.numel() for each in knotty().parameters())}
    tensor = shares(tmp_path / "knotty_tensor", whole, 4)["after forward"]
    split = [*knotty().encoder[0].parameters(), knotty().encoder[2].weight, *knotty().cell.parameters()]
    assert tensor == pytest.approx(1 - sum(each.nbytes for each in split) / 2 / whole["after forward"])
    for layout, wanted in {"offload": 0.25, "tensor+zero3+accumulate": tensor / 2}.items():
        assert shares(tmp_path / f"knotty_{layout}", whole, 4)["after forward"] == pytest.approx(wanted, abs=0.03)


@pytest.mark.gpu
@pytest.mark.parametrize("count", [2, 4])
def test_on_gpus(tmp_path, count):
    if torch.cuda.device_count() < count:
        pytest.skip(f"needs {count} GPUs")
    check_layouts(tmp_path, count, "cuda", GPU_TOLERANCE, BATCHED)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["accumulate", "recompute", "zero3", "offload"])
def test_one_process_runs_any_strategy(tmp_path, layout):
    reference = alone(tmp_path / "plain", *MODELS["knotty"])
    assert drift(alone(tmp_path / "other", *settings_of("knotty", layout)), reference) < TOLERANCE


def knotty():
    return get_model(config_of(TINY_CONFIG, "model.type=knotty").model)


def test_convolutions_are_paired_only_where_nothing_reads_between_them():
    def roles(model):
        return plan_splits(model, trace_modules(model, (32, 32)), ParallelConfig(tensor=2))

    assert roles(knotty()) == {"encoder.0": "first", "encoder.2": "second", "cell": "alone"}
    pwclite = roles(get_model(config_of("base_kitti").model))
    assert [pwclite[f"context.{n}"] for n in range(4)] == ["first", "second"] * 2
    assert {pwclite[f"estimator.layers.{n}"] for n in range(5)} == {"alone"}


@pytest.mark.parametrize(
    ("settings", "processes", "complaint"),
    [
        ("parallel.offload=true", 2, "offload needs the strategy zero2 or zero3, not ddp"),
        ("parallel.strategy=zero4", 2, "'ddp', 'zero1', 'zero2' or 'zero3'"),
        ("parallel.tensor=2", 3, "must be a multiple of that, not 3"),
        ("parallel.tensor=2", 2, "no convolution of this model"),
        ("parallel.tensor=2", 6, "which 3 groups of processes cannot share evenly"),
        ("train.accumulate=4", 2, "cannot share evenly in 4 parts each"),
        ("parallel.strategy=zero3 train.optim=adafactor", 2, "Adafactor needs whole matrices"),
        ("parallel.strategy=zero3 train.compile=on", 2, "compile works only with ddp or zero1"),
        ("train.compile=cuda_graphs", 1, "needs a CUDA device"),
        ("train.stage1.train.precision=bf16", 1, "a stage cannot change this"),
    ],
)
def test_a_mix_that_cannot_work_is_refused_before_the_start(tiny, tmp_path, settings, processes, complaint):
    assert complaint in tiny(*options(*settings.split()), "--nproc", processes).refusal()
    assert not list(tmp_path.iterdir())
