import numpy as np
import pytest
import torch

from tacitflow.augment.appearance import blur, shot_noise
from tacitflow.datasets.loading.batches import Batch
from tacitflow.losses.occlusion import forward_backward_visibility
from tacitflow.losses.self_teaching import every_estimate_term
from tacitflow.methods.collage import CollageConfig, collage_view, compose
from tacitflow.ops.image.warp import lands_inside, warp
from tests.clips import panning


def source(step=(2, 1)):
    frames = blur(torch.tensor(panning(2, (96, 96), step)).permute(0, 3, 1, 2) / 255, 1.5)
    flows = torch.tensor([step, [-x for x in step]], dtype=torch.float32)[..., None, None].expand(-1, -1, 96, 96)
    return frames, flows


@pytest.mark.parametrize("seed", range(20))
def test_warping_a_collage_by_its_flow_gives_the_other_frame(seed, monkeypatch):
    monkeypatch.setattr("tacitflow.methods.collage.shot_noise", lambda frames, _: frames)
    frames, flows = source()
    parts = torch.cat([frames, flows, lands_inside(flows)], dim=1)
    config = CollageConfig(size=(64, 80), max_shift=20, travel=float(seed >= 12), fluid=float(seed >= 16))
    frames, flows, known = compose(parts, config, np.random.default_rng(seed))
    shows = (known * lands_inside(flows) * forward_backward_visibility(flows, flows.flip(0))).bool()[:, 0]
    assert shows.float().mean() > 0.4

    def error(flow):
        return (warp(frames.flip(0), flow) - frames).abs().mean(1)[shows].median()

    assert error(flows) < 0.005
    assert error(flows) < 0.5 * error(flows + 0.5)


def test_a_bare_collage_has_a_blank_background_that_stands_still():
    frames, flows = source()
    parts = torch.cat([frames, flows, lands_inside(flows)], dim=1)
    frames, flows, known = compose(parts, CollageConfig(bare=1.0, objects=0), np.random.default_rng(0))
    assert (frames.std(dim=(0, 2, 3)).max(), flows.abs().max(), known.min()) == pytest.approx((0, 0, 1), abs=1e-6)


def test_shot_noise_grows_with_the_root_of_the_light():
    frames = torch.tensor([0, 0.2, 0.8]).view(1, 3, 1, 1).expand(2, -1, 32, 32)
    black, dim, bright = (shot_noise(frames, np.random.default_rng(0)) - frames).std(dim=(0, 2, 3)).tolist()
    assert (black, bright / dim) == pytest.approx((0, 2), abs=1e-3)


def test_a_collage_depends_on_its_slot_and_not_on_the_rank():
    frames, flows = source()

    def made(slots):
        first, second, forward, backward = (part.expand(len(slots), -1, -1, -1) for part in (*frames, *flows))
        return collage_view(Batch(first, second, 0, 5, slots), forward, backward, CollageConfig(size=(32, 32), views=1))

    together, alone = made([0, 1]).second, made([1]).second
    torch.testing.assert_close(together[1::2], alone)
    assert not torch.equal(together[0], together[1])


def test_each_estimate_is_pulled_toward_the_target_in_its_own_pixels():
    target, known = torch.full((1, 2, 16, 16), 4.0), torch.ones(1, 1, 16, 16)
    known[..., 8:] = 0
    estimates = [torch.full((1, 2, side, side), 2.0, requires_grad=True) for side in (16, 4)]
    full, quarter = torch.autograd.grad(every_estimate_term(estimates, target, known).sum(), estimates)
    assert (full[..., :8] < 0).all()
    assert (quarter[..., :2] > 0).all()
    assert not full[..., 8:].any()
