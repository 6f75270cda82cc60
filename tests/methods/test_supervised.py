"""A few labels, beside the label-free terms."""

import json
from types import SimpleNamespace

import pytest
import torch

from tacitflow.config.layers import SHIPPED
from tacitflow.config.stages import plan_phases
from tacitflow.datasets.loading.batches import Batch
from tacitflow.methods.selection import StageMethods
from tacitflow.models.network import Flows, get_model
from tacitflow.models.weights import read_weights
from tacitflow.trainer.staged import get_trainer
from tests.clips import panning, write_mp4
from tests.datasets.test_pair_lists import write_labelled
from tests.support import TINY_CONFIG, config_of, options, scene_tensors, step_lines, validation_lines

SUPERVISED = "methods.supervised={}"


def term_of(estimates, truth, *settings):
    method = StageMethods(config_of(TINY_CONFIG, SUPERVISED, *settings)).active["supervised"]
    step = SimpleNamespace(batch=SimpleNamespace(truth=truth), flows=Flows(estimates), terms={}, counts={})
    return method.terms(step)["supervised"]


@pytest.mark.parametrize(
    ("model", "sizes", "total"),
    [("pwclite", [(32, 64), (16, 32), (8, 16), (4, 8), (2, 4)], 0.435), ("raft", [(32, 64)] * 3, 0.32 * 2.44)],
)
def test_the_term_is_the_published_one_and_ignores_unknown_pixels(model, sizes, total):
    truth = torch.tensor([4.0, -2, 1]).view(1, 3, 1, 1).repeat(3, 1, 32, 64)
    truth[1, :, :, 32:] = truth[1, :, ::3] = truth[2] = 0  # dense, sparse and no truth
    estimates = [torch.tensor([4.0, -2]).view(1, 2, 1, 1).expand(3, 2, *size) * size[0] / 32 + 1 for size in sizes]
    expected = total * 1.01**0.4
    assert term_of(estimates, truth, f"model.type={model}").tolist() == pytest.approx([expected, expected, 0])


def test_its_gradient_points_toward_the_true_flow():
    flow = scene_tensors(size=(32, 32))[2]
    estimate = torch.zeros_like(flow, requires_grad=True)
    term_of([estimate], torch.cat([flow, torch.ones(1, 1, 32, 32)], dim=1)).backward()
    assert torch.equal(-estimate.grad.sign(), flow.sign())


@pytest.mark.parametrize("model", ['{"type": "pwclite"}', '{"type": "raft", "iterations": 2}', "demo"])
def test_with_any_network_a_labelled_sample_costs_only_that_term(model):
    config = config_of("demo", SUPERVISED) if model == "demo" else config_of(TINY_CONFIG, SUPERVISED, f"model={model}")
    first, second, flow, _ = (each.repeat(2, 1, 1, 1) for each in scene_tensors(size=(64, 64)))
    truth = torch.cat([flow, torch.ones(2, 1, 64, 64)], dim=1) * torch.tensor([1, 0]).view(2, 1, 1, 1)
    trainer = get_trainer(get_model(config.model), plan_phases(config)[0].config)
    terms = trainer.losses(Batch(first, second, 0, 0, [0, 1], truth=truth)).terms
    supervised, others = terms.pop("supervised"), sum(terms.values())
    assert (supervised > 0).tolist() == (others == 0).tolist() == [True, False]
    assert supervised.requires_grad


def test_only_a_run_that_names_the_method_opens_ground_truth(tiny, tmp_path):
    path = write_labelled(tmp_path / "labelled")
    sets = f'data.train=[{{"sets": ["{path}", "scenes"]}}]'
    labelled = tiny(*options(sets, SUPERVISED, f'data.validation=["{path}"]'))
    assert "labels    the ground truth of 11 pairs of pairs+scenes is trained on" in labelled.out
    assert "4 of the 4 pairs of the validation set pairs are trained on with their labels" in labelled.err
    assert step_lines(labelled.folder)[12]["loss/supervised"] > 0
    assert read_weights(str(labelled.folder / "last.safetensors")).labelled_sets == ("pairs+scenes",)
    for flow in (path.parent / "flow").iterdir():
        flow.write_bytes(b"opening this is an error")
    free = tiny(*options(sets))
    assert ("labels  " in free.out, "Skipped" in free.err) == (False, False)
    assert read_weights(str(free.folder)).labelled_sets == ()
    assert "/flow/0.flo is cut off" in tiny(*options(sets, SUPERVISED)).refusal()


def test_no_shipped_recipe_of_a_paper_without_labels_needs_them():
    for path in [*SHIPPED.glob("*_kitti.json"), *SHIPPED.glob("*_sintel.json"), *SHIPPED.glob("fit*.json")]:
        config = config_of(path, *['data.footage=["clip.mp4"]'] * path.stem.startswith("fit"))
        needs = {need for phase in plan_phases(config) for need in StageMethods(phase.config).needs}
        assert ("truth" in needs) == (path.stem == "semi_kitti"), path


def test_a_run_with_no_labels_to_learn_from_is_refused(tiny, tmp_path):
    write_mp4(tmp_path / "clip.mp4", panning(4))
    assert "clip has none" in tiny(*options('data.train=[{"sets": ["clip.mp4"]}]', SUPERVISED)).refusal()


@pytest.mark.slow
def test_semi_kitti_runs_on_real_frames(command, real_data):
    brief = options("train.batch_size=2", "train.epoch_size=1", "train.workers=0", "train.val_epoch_size=9")
    brief += options("train.save_iter=99", "data.test_shape=[64, 128]", 'data.validation=["kitti2015"]')
    brief += options("data.train_shape=[64, 192]", "train.epoch_num=6")  # a small crop may show only the sky
    result = command("-c", "semi_kitti", "--DEBUG", "--data", real_data, *brief)
    lines = step_lines(result.folder)
    assert "loss/supervised" not in lines[3]
    assert sum(lines[step]["loss/supervised"] for step in (4, 5, 6)) > 0
    assert "2 of the 3 pairs of the validation set kitti2015 are trained on with their labels" in result.err


@pytest.mark.slow
def test_fit_learns_from_the_footage_and_the_labels_in_one_batch(command, tmp_path):
    write_labelled(tmp_path / "labelled", 5)
    write_mp4(tmp_path / "clip.mp4", panning(4, seed=1))
    small = options("data.data_aug.para_crop=[48, 64]", "methods.distillation.samples_per_label=1")
    result = command("fit", "clip.mp4", "--labels", "labelled/pairs.csv", "--steps", 2, *small)
    assert "the ground truth of 4 pairs" in result.out
    assert sorted(int(path.stem) for path in result.folder.glob("labels/step_*/*.png")) == [0, 1, 2]  # the footage's
    assert "pairs that have labels" not in result.out  # none is left out
    for line in step_lines(result.folder).values():
        assert (line["count/labelled"], line["loss/supervised"] > 0, bool(line["loss/distillation"])) == (
            0.5,
            True,
            True,
        )
    assert "val/pairs/epe" in validation_lines(result.folder)[2]
    config = json.loads((result.folder / "config.json").read_text())
    assert config["data"]["labels"].startswith(str(tmp_path))
    assert config["methods"]["supervised"]["weight"] == 20
