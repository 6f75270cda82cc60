"""The terms by which generated scenes teach."""

from dataclasses import replace

import pytest
import torch

from scripts.finish_builtin_4 import write_mean
from scripts.start_builtin_4 import write_start
from tacitflow.config.stages import plan_phases
from tacitflow.datasets.loading.batches import Batch
from tacitflow.losses.known_motion import choices_term, estimates_term, matches_term
from tacitflow.models.network import Choice
from tacitflow.models.weights import read_weights
from tacitflow.trainer.staged import get_trainer
from tests.support import config_of, options, scene_tensors, step_lines

TRUTH = torch.tensor([20.0, -16]).view(1, 2, 1, 1).expand(1, 2, 64, 96)
EVERYWHERE = torch.ones(1, 1, 64, 96)


def test_each_estimate_is_drawn_toward_the_truth_where_that_is_known():
    estimates, known = [torch.zeros(1, 2, 64 // n, 96 // n, requires_grad=True) for n in (1, 4, 16)], EVERYWHERE.clone()
    known[..., 48:] = 0
    estimates_term(estimates, TRUTH, known).backward()
    for each in estimates:
        left, right = each.grad.chunk(2, dim=3)
        torch.testing.assert_close(left[:, 0] / left[:, 1].abs(), torch.full_like(left[:, 0], -1.25))
        assert not right.any()


def test_the_true_match_is_shared_among_the_cells_around_it_and_hidden_cells_teach_nothing():
    matches, visible = torch.zeros(1, 4, 6, 24, requires_grad=True), 0 * EVERYWHERE
    visible[..., 32:48, 16:32] = 1  # the cell in row 2 and column 1
    matches_term(matches, TRUTH, visible).backward()
    expected = torch.zeros(1, 4, 6, 4, 6)
    expected[0, 2, 1, 1, 2:4] = torch.tensor([0.75, 0.25])
    torch.testing.assert_close(matches.grad / matches.grad.sum(), expected.flatten(3))


def test_a_right_proposal_is_learnt_however_seldom_it_is_taken_and_two_right_ones_do_not_compete():
    right, wrong = TRUTH[..., :4, :6] / 16, torch.zeros(1, 2, 4, 6)
    logits = torch.tensor([30.0, 0, 0]).view(1, 3, 1, 1).repeat(1, 1, 4, 6).requires_grad_()
    choices_term([Choice(torch.stack([wrong, right, right + 0.1], dim=1), logits)], TRUTH, EVERYWHERE).backward()
    torch.testing.assert_close(logits.grad.sum((0, 2, 3)), torch.tensor([1, -0.5, -0.5]), atol=0.02, rtol=0)
    assert choices_term([Choice(torch.stack([right, right + 0.1, right], dim=1), logits)], TRUTH, EVERYWHERE) < 1e-6


def test_among_footage_a_scene_costs_what_it_costs_alone_and_the_footage_none_of_that():
    first, second, flow, visible = (each.repeat(2, 1, 1, 1) for each in scene_tensors(size=(64, 64)))
    planes, is_scene = torch.cat([flow, torch.ones_like(visible)], dim=1), torch.tensor([1, 0]).view(2, 1, 1, 1)
    given = {"truth": planes * is_scene, "extras": {"known_motion": visible}}
    model, batch = read_weights("builtin").build(), Batch(first, second, 0, 0, [0, 1], **given)
    alone, mixed = (
        get_trainer(model, plan_phases(config_of(each))[0].config).losses(batch).terms
        for each in ("builtin_4", "builtin_4_video")
    )
    for term, (scene, _) in alone.items():
        assert mixed.pop(term).tolist() == pytest.approx([scene.item(), 0], abs=1e-3)
    assert (sum(mixed.values()) != 0).tolist() == [False, True]


@pytest.mark.slow
def test_the_two_runs_of_the_next_model_train_one_after_the_other(command, tmp_path, monkeypatch):
    monkeypatch.setattr("tacitflow.datasets.synthetic.hard.surfaces.TEXTURES", 4)
    small = options("data.size=[64, 96]", "data.val_count=1", "train.batch_size=2", "train.epoch_size=1")
    coarse = command("-c", "builtin_4_coarse", "--DEBUG", *small).folder
    write_start(str(coarse), str(tmp_path / "start.safetensors"))
    whole = command("-c", "builtin_4", "--DEBUG", "-m", tmp_path / "start.safetensors", *small).folder
    assert {"loss/flow", "loss/matches", "loss/choices"} <= step_lines(coarse)[1].keys()
    assert all(step_lines(whole)[1][f"loss/{term}"] for term in ("flow", "matches", "choices", "uncertainty"))


def test_the_built_in_model_is_the_mean_of_its_runs(tmp_path):
    weights = read_weights("builtin-4")
    shifted = {name: tensor + 1 for name, tensor in weights.tensors.items()}
    (tmp_path / "shifted").write_bytes(replace(weights, tensors=shifted).encode())
    write_mean(["builtin-4", str(tmp_path / "shifted")], str(tmp_path / "mean"))
    expected = {name: tensor + 0.5 for name, tensor in weights.tensors.items()}
    torch.testing.assert_close(read_weights(str(tmp_path / "mean")).tensors, expected)
