import pytest
import torch

from tacitflow.ops.image.upsample import convex_upsample
from tacitflow.ops.image.warp import resize_flow, splat_ones, warp


def constant(u, v, height, width):
    return torch.tensor([u, v], dtype=torch.float32).view(1, 2, 1, 1).expand(1, 2, height, width)


@pytest.mark.parametrize("size", [(1, 1), (1, 7), (17, 33), (375, 1242)])
def test_zero_flow_is_the_identity(size):
    image = torch.rand(1, 3, *size)
    torch.testing.assert_close(warp(image, constant(0, 0, *size)), image, rtol=0, atol=2e-4)


def test_a_frame_shifted_right_and_down_is_undone_by_positive_flow():
    first = torch.rand(1, 3, 20, 30)
    second = first.roll((2, 3), dims=(2, 3))
    torch.testing.assert_close(warp(second, constant(3, 2, 20, 30))[..., :-2, :-3], first[..., :-2, :-3])


def test_padding_outside_the_frame():
    image, flow = torch.ones(1, 1, 4, 4), constant(10, 0, 4, 4)
    assert warp(image, flow, "border").min() == 1
    assert warp(image, flow, "zeros").max() == 0


def test_resized_flow_scales_u_with_the_width_and_v_with_the_height():
    torch.testing.assert_close(resize_flow(constant(1, 1, 20, 30), (10, 90)), constant(3, 0.5, 10, 90))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_precision_does_not_round_the_coordinates(half):
    stripes = (torch.arange(1242) % 2).expand(1, 1, 4, 1242).to(half)
    with torch.autocast("cpu", half):
        warped = warp(stripes, constant(0.25, 0, 4, 1242).to(half))
    assert warped.dtype == torch.float32
    assert (warped[..., 0:-2:2] - 0.25).abs().max() < 1e-3


def test_splatting_shares_each_pixel_between_its_neighbours():
    assert splat_ones(constant(1.25, 0, 1, 4)).flatten().tolist() == [0, 0.75, 1, 1]


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -1e30])
def test_flow_that_is_not_finite_lands_nowhere(value):
    assert splat_ones(constant(value, value, 5, 6)).sum() == 0


def test_convex_upsampling_keeps_a_constant_flow_inside():
    upsampled = convex_upsample(constant(1, -2, 5, 6), torch.randn(1, 144, 5, 6), 4)
    torch.testing.assert_close(upsampled[..., 4:-4, 4:-4], constant(4, -8, 12, 16))
