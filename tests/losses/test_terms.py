import pytest
import torch

from tacitflow.config.checking import check_section
from tacitflow.losses.objective import Context, get_loss
from tacitflow.losses.occlusion import forward_backward_visibility, range_map_visibility
from tacitflow.losses.photometric import census_term, l1_term, ncc_term, ssim_term
from tacitflow.losses.self_teaching import self_teaching_term
from tacitflow.losses.smoothness import smoothness_term
from tacitflow.losses.smurf import robust_census_term
from tacitflow.models.network import Flows
from tacitflow.ops.image.area import area_resize
from tacitflow.ops.image.warp import pixel_grid, warp
from tacitflow.ops.reference import reference_ops
from tests.reference import BACKWARD, FORWARD, FRAME1, FRAME2, SEGMENTS
from tests.support import scene_tensors


def unflow(**keys):
    return get_loss(check_section("loss", keys, "test"))


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (range_map_visibility(BACKWARD), [0.985799, 0.0523938, 0.0512096, 0.10881]),
        (forward_backward_visibility(FORWARD, BACKWARD), [0.685791, 0.0457529, 0.0372052, 0.0882577]),
    ],
)
def test_visibility_and_photometric_terms_match_upstream(visible, expected, plain):
    warped = warp(FRAME2, FORWARD)
    assert warped.mean().item() == pytest.approx(0.474232, rel=1e-3)
    with reference_ops(plain):
        terms = [term(FRAME1, warped, visible).item() for term in (l1_term, ssim_term, census_term)]
    assert [visible.mean().item(), *terms] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("kind", "expected"), [("1st", 0.000115407), ("2nd", 0.00011085)])
def test_smoothness_matches_upstream(kind, expected):
    verdict = unflow(w_sm=1, smooth_type=kind, with_bk=False)(Flows([FORWARD], [BACKWARD]), FRAME1, FRAME2)
    assert verdict.terms["smoothness"].item() == pytest.approx(expected, rel=1e-3)


def test_smoothness_with_segment_edges_matches_upstream():
    loss = unflow(w_sm=1, smooth_edge="full_seg", with_bk=False)
    verdict = loss(Flows([FORWARD], [BACKWARD]), FRAME1, FRAME2, Context(SEGMENTS))
    assert verdict.terms["smoothness"].item() == pytest.approx(0.000166306, rel=1e-3)


TERMS = {
    "l1": lambda flow, one, two, truth, visible: l1_term(one, warp(two, flow), visible),
    "ssim": lambda flow, one, two, truth, visible: ssim_term(one, warp(two, flow), visible),
    "census": lambda flow, one, two, truth, visible: census_term(one, warp(two, flow), visible),
    "robust census": lambda flow, one, two, truth, visible: robust_census_term(one, warp(two, flow), visible),
    "ncc": lambda flow, one, two, truth, visible: ncc_term(one, warp(two, flow), visible),
    "first order": lambda flow, one, two, truth, visible: smoothness_term(flow, one, 1, 10),
    "second order": lambda flow, one, two, truth, visible: smoothness_term(flow, one, 2, 10),
    "self-teaching": lambda flow, one, two, truth, visible: self_teaching_term([flow], truth, visible, 0, 1),
}


@pytest.mark.parametrize("name", TERMS)
@pytest.mark.parametrize("seed", range(3))
def test_each_gradient_points_toward_the_true_flow(name, seed):
    scene = scene_tensors(seed, max_objects=0)
    torch.manual_seed(seed)
    error = 0.3 * (torch.randn_like(scene[2]) if "order" in name else torch.ones_like(scene[2]))
    flow = (scene[2] + error).requires_grad_()
    TERMS[name](flow, *scene).sum().backward()
    assert torch.cosine_similarity(flow.grad.flatten(), error.flatten(), dim=0) > 0.1


def test_a_true_flow_that_varies_is_not_taken_for_occlusion():
    offsets = pixel_grid(torch.zeros(1, 1, 65, 65)) - 32
    forward, backward = -0.5 * offsets, offsets  # a zoom to half size, and back
    assert forward_backward_visibility(forward, backward).min() == 1


def test_marking_everything_occluded_is_free_only_without_min_visibility():
    apart = Flows([torch.full_like(FORWARD, 3)], [torch.full_like(FORWARD, 3)])
    free, guarded = (unflow(occ_from_back=False, min_visibility=floor)(apart, FRAME1, FRAME2) for floor in (0, 0.1))
    honest = unflow(occ_from_back=False, min_visibility=0.1)(Flows([FORWARD], [BACKWARD]), FRAME1, FRAME2)
    assert guarded.visible.max() == 0
    assert sum(free.terms.values()) == 0
    assert sum(guarded.terms.values()) > sum(honest.terms.values())


def test_a_sample_costs_the_same_in_any_batch():
    loss = unflow(w_ternary=1, w_sm=1, occ_from_back=False)
    samples = [(FORWARD, BACKWARD, FRAME1, FRAME2), (2 * BACKWARD, FORWARD, FRAME2, FRAME1)]
    batch = [torch.cat(parts) for parts in zip(*samples, strict=True)]
    *alone, together = (loss(Flows([f], [b]), one, two).terms for f, b, one, two in [*samples, batch])
    torch.testing.assert_close(together, {name: torch.cat([terms[name] for terms in alone]) for name in together})


@pytest.mark.parametrize("size", [(10, 15), (20, 30), (7, 11), (5, 8), (1, 1), (19, 30), (33, 41)])
def test_area_resizing_is_torchs(size):
    image, weights = torch.rand(2, 3, 20, 30, requires_grad=True), torch.rand(size)
    ours, theirs = area_resize(image, size), torch.nn.functional.adaptive_avg_pool2d(image, size)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad((each * weights).sum(), image) for each in (ours, theirs)))
