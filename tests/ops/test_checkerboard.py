import pytest
import torch

from tacitflow.ops.image.checkerboard import checkerboard_split


@pytest.mark.parametrize("size", [(2, 2), (5, 8), (7, 3)])
def test_no_pixel_shows_in_both_halves(size):
    image = torch.rand(1, *size, requires_grad=True)
    white, black = (
        torch.autograd.grad(half.sum(), image, retain_graph=True)[0] > 0 for half in checkerboard_split(image)
    )
    assert (white ^ black).all()


def test_both_halves_keep_a_smooth_image_in_place():
    ramp = torch.arange(8.0)[:, None] + 2 * torch.arange(9.0)
    for half in checkerboard_split(ramp[None]):
        torch.testing.assert_close(half[0, 1:-1, 1:-1], ramp[1:-1, 1:-1])
