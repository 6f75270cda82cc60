import torch
from torch import nn

from tacitflow.trainer.optim.muon import Muon, orthogonalize
from tests.support import assert_identical, checkpoint


def test_singular_values_are_brought_near_one():
    torch.manual_seed(0)
    for shape in ((16, 40), (40, 16)):
        values = torch.linalg.svdvals(orthogonalize(torch.randn(1, *shape) * torch.logspace(0, -1, shape[1])))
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


def test_a_batch_of_weights_moves_as_each_would_by_the_plain_rule():
    def plain_direction(state, grad, steps):
        mean = state[0].lerp_(grad, 0.1)
        if grad.ndim < 2 or min(len(grad), grad[0].numel()) < 8:
            square = state[1].lerp_(grad.square(), 0.001)
            return mean / (1 - 0.9**steps) / ((square / (1 - 0.999**steps)).sqrt() + 1e-7)
        matrix = grad.lerp(mean, 0.9).flatten(1)
        matrix = matrix / matrix.norm()
        for _ in range(5):
            gram = matrix @ matrix.T
            matrix = 3.4445 * matrix + (-4.7750 * gram + 2.0315 * gram @ gram) @ matrix
        return 0.2 * max(matrix.shape) ** 0.5 * matrix.view_as(grad)

    torch.manual_seed(0)
    shapes = [(16, 8, 3, 3), (12, 40), (40, 3, 2, 2), (9, 9), (33, 64, 1, 1), (8, 8), (4, 50), (7,), ()]
    weights = [nn.Parameter(torch.randn(shape).double()) for shape in shapes]
    expected = [each.detach().clone() for each in weights]
    states = [torch.zeros(2, *shape).double() for shape in shapes]
    optimizer = Muon([{"params": weights, "lr": 0.1, "weight_decay": 0.3}])
    for steps in (1, 2, 3):
        for weight, plain, state in zip(weights, expected, states, strict=True):
            weight.grad = torch.randn_like(weight)
            plain.mul_(1 - 0.1 * 0.3).sub_(plain_direction(state, weight.grad, steps), alpha=0.1)
        optimizer.step()
    torch.testing.assert_close(weights, expected)
    assert [float(state["step"]) for state in optimizer.state.values()] == [3] * len(shapes)


def test_a_run_uses_it_and_resumes_exactly(tiny):
    folder = tiny("--set", "train.optim=muon").folder
    expected = checkpoint(folder, 12)
    assert "optimizer.layers.0.weight/exp_avg_sq" not in expected
    assert "optimizer.layers.0.bias/exp_avg_sq" in expected
    (folder / "checkpoints/step_00000012.safetensors").unlink()
    assert_identical(checkpoint(tiny("--set", "train.optim=muon", "--run-dir", folder).folder, 12), expected)
