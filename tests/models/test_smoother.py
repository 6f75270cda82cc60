import pytest
import torch

from tacitflow.models.earlier.smoother import Smoother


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
