import pytest
import torch

from tacitflow.ops.image.spline import sample_spline, spline_pair
from tacitflow.ops.image.warp import pixel_grid
from tacitflow.ops.reference import reference_ops
from tacitflow.ops.variational.constancy import constancy


def test_at_whole_pixels_the_spline_gives_its_image():
    image, coefficients = spline_pair(torch.rand(2, 1, 9, 14))
    torch.testing.assert_close(sample_spline(coefficients, pixel_grid(image).expand(2, -1, -1, -1)), image)


@pytest.mark.parametrize("fraction", [0.1, 0.25, 0.5, 0.8])
def test_a_wave_of_eight_pixels_is_shifted_by_just_what_was_asked(fraction):
    grid = pixel_grid(torch.empty(8, 48, dtype=torch.float64))
    wave = sample_spline(spline_pair((grid[:, :1] * torch.pi / 4).cos())[1], grid + fraction)[0, 0, 4, 8:40]
    assert torch.fft.rfft(wave)[4].angle().item() * 4 / torch.pi == pytest.approx(fraction, abs=1e-3)


def test_the_kernel_samples_by_the_same_spline():
    generator = torch.Generator().manual_seed(0)
    grey, other = torch.rand(2, 2, 1, 13, 21, generator=generator)
    flow = 4 * torch.randn(2, 2, 13, 21, generator=generator)
    with reference_ops():
        plain = constancy(grey, other, flow)
    torch.testing.assert_close(constancy(grey, other, flow), plain, rtol=2e-3, atol=2e-3)
