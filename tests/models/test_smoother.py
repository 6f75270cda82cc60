import pytest
import torch

from tacitflow.models.smoother import Smoother
from tacitflow.models.weights import read_weights
from tests.support import options


@pytest.mark.parametrize("size", [(1, 1), (9, 17), (48, 64)])
def test_it_starts_by_changing_nothing(size):
    flow = torch.randn(2, 2, *size)
    assert torch.equal(Smoother(bands=4)(flow), flow)


def test_it_learns_to_take_noise_out_and_to_leave_an_edge():
    torch.manual_seed(0)
    smoother, truth = Smoother(bands=4), torch.zeros(1, 2, 64, 64)
    truth[..., 32:] = 10
    optimizer, noisy = torch.optim.Adam(smoother.parameters(), 6e-4), truth + 0.05 * torch.randn_like(truth)
    for _ in range(150):
        optimizer.zero_grad()
        (smoother(noisy) - truth).abs().mean().backward()
        optimizer.step()
    error = (smoother(noisy) - truth).abs()
    assert error.mean() < 0.7 * (noisy - truth).abs().mean()
    assert error.max() < 0.3


def test_a_fork_can_add_it_but_not_drop_it(tiny, command):
    short = options(
        "model.type=tacit", "model.generation=2", "train.epoch_size=1", "train.batch_size=1", "train.ema=0.9"
    )
    folder = command("--resume", tiny(*short).folder, *options("model.smoother=true", "train.epoch_num=6")).folder
    assert read_weights(str(folder / "last.safetensors")).tensors["smoother.gains"].all()
    assert "smoother" in command("--resume", folder, *options("model.smoother=false", "train.epoch_num=7")).refusal()
