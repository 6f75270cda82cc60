import pytest
import torch

from tacitflow.config.checking import check_section
from tacitflow.losses.objective import Context, get_loss
from tacitflow.losses.self_teaching import sequence_term
from tacitflow.losses.smurf import robust_census_term
from tacitflow.methods.uncertainty import uncertainty_term
from tacitflow.models.network import Flows
from tacitflow.ops.image.warp import lands_inside
from tests.clips import panning

STEP = (12, 0)
WHOLE = torch.tensor(panning(2, (64, 96), STEP)).permute(0, 3, 1, 2)[None] / 255
FIRST, SECOND = WHOLE[..., 16:48, 24:64].unbind(1)
CONTEXT = Context(uncropped=WHOLE, box=torch.tensor([[24, 16, 96, 64]]))
TRUTH = torch.tensor(STEP).float().view(1, 2, 1, 1).expand(1, 2, 32, 40)


def smurf(**keys):
    return get_loss(check_section("loss", {"type": "smurf", **keys}, "test"))


@pytest.mark.parametrize("occlusion", ["none", "range_map", "forward_backward"])
def test_only_full_image_warping_teaches_the_pixels_that_leave_the_crop(occlusion):
    leaving = lands_inside(TRUTH)[0, 0, 3:-3, 3:-3] == 0
    leaving[:, :-6] = False  # nearer ones are in the census window of a pixel that stays

    def pull(context):
        flow = (TRUTH + 0.25).requires_grad_()
        smurf(occlusion=occlusion)(Flows([flow], [-TRUTH]), FIRST, SECOND, context).terms["census"].backward()
        return flow.grad[0, :, 3:-3, 3:-3][:, leaving]

    assert leaving.sum() > 100
    assert pull(Context()).abs().max() == 0
    assert (pull(CONTEXT).mean(1) > 0).all()  # so descent goes back toward the truth


def test_the_padding_of_a_batch_changes_nothing():
    flows, padded = Flows([5 * TRUTH], [-TRUTH]), torch.nn.functional.pad(WHOLE, (0, 50, 0, 9))
    verdicts = [smurf()(flows, FIRST, SECOND, each) for each in (CONTEXT, CONTEXT._replace(uncropped=padded))]
    torch.testing.assert_close(verdicts[0].terms, verdicts[1].terms, rtol=1e-4, atol=0)
    assert 0 < verdicts[0].visible.mean() < 0.5


def test_each_earlier_estimate_counts_less_whatever_its_size():
    loss, wrong = smurf(w_sm=1, smooth_type="1st"), TRUTH + 2

    def census(*flows):
        return loss(Flows(flows, [-flow for flow in flows]), FIRST, SECOND, CONTEXT).terms["census"]

    assert census(TRUTH) < census(wrong) / 2
    expected = census(TRUTH) + (0.8 + 0.64) * census(wrong)
    torch.testing.assert_close(census(TRUTH, wrong, wrong[..., ::2, ::2] / 2), expected)


def test_the_census_penalty_is_the_published_one():
    flat, ramp = torch.zeros(1, 1, 7, 7), torch.arange(7.0).expand(1, 1, 7, 7) / 255
    signs = torch.arange(-3.0, 4) / (0.81 + torch.arange(-3.0, 4) ** 2).sqrt()
    expected = (7 * (signs**2 / (0.1 + signs**2)).sum() + 0.01) ** 0.4
    torch.testing.assert_close(robust_census_term(flat, ramp, torch.ones_like(flat))[0], expected)


def test_the_sequence_term_weighs_every_estimate_where_the_target_is_known():
    known = (torch.arange(40) < 10).float().expand(1, 1, 32, 40)
    estimates = [TRUTH + 1 + 50 * (1 - known), TRUTH - 2]
    assert sequence_term(estimates, TRUTH, known, 0.8).item() == pytest.approx(1 + 0.8 * 2, rel=1e-4)


def test_uncertainty_is_best_at_the_mean_error_and_leaves_the_flow_alone():
    flow, ones = (TRUTH + 0.7).requires_grad_(), torch.ones(1, 1, 32, 40)
    terms = {scale: uncertainty_term(flow, scale * ones, TRUTH, ones) for scale in (0.6, 0.7, 0.8)}
    assert min(terms, key=terms.get) == 0.7
    assert not terms[0.7].requires_grad
