import cv2
import numpy as np
import pytest
import torch

from tacitflow.losses.homography import homography_term
from tacitflow.ops.image.warp import pixel_grid

PLANE = np.array([[1.04, 0.02, 3], [-0.01, 1.03, -2], [3e-4, -2e-4, 1]])
HIDDEN = np.s_[..., 10:40, 50:80]


def planar_scene():
    """The true flow of a plane, an estimate that is lost where the plane is hidden, visibility, and one segment."""
    grid = pixel_grid(torch.empty(60, 90))
    moved = cv2.perspectiveTransform(grid[0].permute(1, 2, 0).contiguous().numpy(), PLANE)
    truth = torch.from_numpy(moved).permute(2, 0, 1)[None] - grid
    flow, visible = truth.clone(), torch.ones(1, 1, 60, 90)
    flow[HIDDEN], visible[HIDDEN] = -4, 0
    return truth, flow, visible, torch.ones_like(visible).long()


def test_hidden_flow_is_pulled_to_the_truth():
    truth, flow, visible, ids = planar_scene()
    torch.manual_seed(0)
    flow = (flow + 0.05 * torch.randn_like(flow)).requires_grad_()
    before = (flow - truth)[HIDDEN].norm(dim=1).mean()
    optimizer = torch.optim.Adam([flow])
    for rate in np.geomspace(1, 0.01, 60):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        term, fitted = homography_term(flow, visible, ids, 3)
        term.backward()
        flow.grad *= 1 - visible  # the photometric terms hold the visible pixels
        optimizer.step()
    assert fitted == 1
    assert before > 5
    assert (flow - truth)[HIDDEN].norm(dim=1).mean() < 0.1


def test_the_term_is_the_l1_distance_over_the_frames_area():
    truth, flow, visible, ids = planar_scene()
    expected = (flow - truth).abs().sum() / (60 * 90)
    assert homography_term(flow, visible, ids, 0.5)[0].item() == pytest.approx(expected.item(), rel=1e-3)


@pytest.mark.parametrize("fault", ["segment 0", "mostly hidden", "no plane", "not finite"])
def test_a_segment_that_cannot_be_trusted_is_skipped(fault):
    _, flow, visible, ids = planar_scene()
    ids *= fault != "segment 0"
    visible[..., 15:] *= fault != "mostly hidden"
    flow += {"no plane": 20 * torch.randn_like(flow), "not finite": torch.nan}.get(fault, 0)
    term, fitted = homography_term(flow, visible, ids, 0.5)
    assert fitted == 0
    assert term.nan_to_num() == 0


def test_only_the_six_segments_with_the_most_hidden_pixels_count():
    truth, _, visible, _ = planar_scene()
    ids, visible = (pixel_grid(truth)[:, :1] // 10).long() + 1, torch.ones_like(visible)
    for stripe, rows in enumerate([9, 1, 8, 7, 2, 6, 5, 3, 4]):
        visible[..., :rows, 10 * stripe : 10 * stripe + 10] = 0
    flow = (truth + 1 - visible).requires_grad_()
    homography_term(flow, visible, ids, 3)[0].backward()
    assert ids[flow.grad[:, :1] != 0].unique().tolist() == [1, 3, 4, 6, 7, 9]
