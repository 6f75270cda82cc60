import torch
from torch import nn

from tacitflow.trainer.optim.muon import Muon, orthogonalize
from tests.support import assert_identical, checkpoint


def test_singular_values_are_brought_near_one():
    torch.manual_seed(0)
    for shape in ((16, 40), (40, 16)):
        values = torch.linalg.svdvals(orthogonalize(torch.randn(shape) * torch.logspace(0, -1, shape[1])))
        assert 0.6 < values.min() < values.max() < 1.3


def test_a_convolution_moves_as_its_matrix_does_under_torchs_muon():
    torch.manual_seed(0)
    kernel = nn.Parameter(torch.zeros(16, 8, 3, 3))
    matrix = nn.Parameter(torch.zeros(16, 72))
    ours = Muon([{"params": [kernel]}], eps=1e-7)
    theirs = torch.optim.Muon([matrix], lr=1e-3, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        matrix.grad = torch.randn(16, 72)
        kernel.grad = matrix.grad.view_as(kernel).clone()
        ours.step()
        theirs.step()
    assert (kernel.flatten(1) - matrix).norm() < 0.03 * matrix.norm()  # torch's works in bfloat16


def test_a_run_uses_it_and_resumes_exactly(tiny):
    folder = tiny("--set", "train.optim=muon").folder
    expected = checkpoint(folder, 12)
    assert "optimizer.layers.0.weight/exp_avg_sq" not in expected
    assert "optimizer.layers.0.bias/exp_avg_sq" in expected
    (folder / "checkpoints/step_00000012.safetensors").unlink()
    assert_identical(checkpoint(tiny("--set", "train.optim=muon", "--run-dir", folder).folder, 12), expected)
