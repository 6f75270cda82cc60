import numpy as np
import pytest
import torch

from tacitflow.augment.blur import blur
from tacitflow.datasets.loading.batches import Batch
from tacitflow.losses.occlusion import forward_backward_visibility
from tacitflow.methods.animation import AnimationConfig, animated
from tacitflow.ops.distances.ncc import ncc_distance
from tacitflow.ops.image.warp import lands_inside, warp
from tacitflow.ops.reference import batched_on_cpu
from tests.clips import panning
from tests.support import options, step_lines

KINDS = {"collage": {}, "turbulence": {"turbulent": 1.0}, "particles": {"turbulent": 1.0, "particles": 1.0}}


def batch_of(slots, **more):
    frame = blur(torch.tensor(panning(1, (96, 96))).permute(0, 3, 1, 2) / 255, 1.5).expand(len(slots), -1, -1, -1)
    return Batch(frame, torch.full_like(frame, torch.nan), 0, 5, slots, **more)  # the second frame is never looked at


@pytest.mark.parametrize("kind", KINDS)
def test_the_target_is_the_flow_that_fits_the_frames_best(kind):
    view = animated(batch_of(range(8)), AnimationConfig(size=(64, 80), max_shift=12, max_noise=0, **KINDS[kind]))
    forward, backward = view.flow.split(2, dim=1)
    shows = (lands_inside(forward) * forward_backward_visibility(forward, backward)).bool()

    def misfit(offset):
        return ncc_distance(view.first, warp(view.second, forward + torch.tensor(offset).view(2, 1, 1)))[shows].mean()

    assert view.visible.all()
    assert misfit((0, 0)) < min(map(misfit, [(0.3, 0), (-0.3, 0), (0, 0.3), (0, -0.3)]))


def test_small_objects_move_farther_than_their_own_width():
    config = AnimationConfig(size=(64, 80), objects=0, small_objects=1, bare=1.0, views=30)
    speeds = animated(batch_of([0]), config).flow[:, :2].norm(dim=1)
    assert any(0 < (speed > 0).sum().sqrt() < speed.max() / 2 for speed in speeds)


def test_a_view_depends_on_its_slot_alone_and_a_device_makes_the_same():
    config = AnimationConfig(size=(32, 40), views=4, max_noise=0, turbulent=0.5, particles=0.5)
    together = animated(batch_of([0, 1]), config)
    with batched_on_cpu():
        alone = animated(batch_of([1]), config)
    assert (together.flow[4:] - alone.flow).abs().mean() < 1e-3
    assert (together.first[4:] - alone.first).abs().mean() < 1e-3


def test_pixels_without_data_teach_nothing():
    batch = batch_of([0], known=torch.zeros(1, 2, 96, 96))
    assert not animated(batch, AnimationConfig(size=(32, 32), objects=0, small_objects=0)).visible.any()


def test_it_teaches_flow_and_uncertainty_and_nothing_else(command):
    short = options("train.epoch_num=1", "train.epoch_size=1", "train.batch_size=1", "train.validate_first=false")
    small = options("data.scenes.size=[48,48]", "methods.animation.size=[48,48]")
    small += options("methods.collage=null", "methods.uncertainty={}")
    (line,) = step_lines(command("-c", "tacit", *short, *small).folder).values()
    terms = {key: value for key, value in line.items() if key.startswith("loss/")}
    assert set(terms) == {"loss/animation", "loss/uncertainty"}
    assert np.isfinite(list(terms.values())).all()
