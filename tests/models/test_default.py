"""What a user of the default model can count on."""

import cv2
import numpy as np
import pytest
import torch

import tacitflow
from tacitflow.inference.estimator import both_ways
from tacitflow.models.network import PRESETS, get_model
from tacitflow.models.tacit.network import TacitConfig
from tacitflow.ops.reference import reference_ops
from tacitflow.utils.errors import InputError
from tests.clips import panning, write_frames
from tests.support import PLUGIN, options, scene_tensors, validation_lines


@pytest.fixture(scope="module")
def builtin():
    return tacitflow.load(device="cpu")


def shifted(frame, by):
    return cv2.warpAffine(
        frame,
        np.array([[1, 0, by[0]], [0, 1, by[1]]], float),
        frame.shape[1::-1],
        flags=cv2.INTER_LANCZOS4,
        borderMode=cv2.BORDER_REFLECT,
    )


@pytest.mark.parametrize("size", [(480, 640), (120, 120), (375, 1242), (1080, 1920), (17, 33), (1, 1), (3, 200)])
def test_any_frame_size_gives_finite_flow_of_that_size(builtin, size):
    flow = builtin(*np.random.default_rng(0).integers(0, 256, (2, *size), np.uint8))
    assert (flow.shape, flow.dtype) == ((*size, 2), np.float32)
    assert np.isfinite(flow).all()


@pytest.mark.parametrize("by", [(0, 0), (3, 2), (0.25, -0.5), (-1.3, 0.7)])
@pytest.mark.parametrize("size", [(17, 33), (120, 120), (251, 333)])
def test_a_real_frame_shifted_by_a_known_amount(builtin, real_data, size, by):
    frame = cv2.imread(str(min(real_data.glob("kitti_raw/*/*/image_02/data/*.png"))), cv2.IMREAD_COLOR_RGB)
    window = np.s_[100 : 100 + size[0], 300 : 300 + size[1]]
    flow = builtin(frame[window], shifted(frame, by)[window])
    assert np.median(np.linalg.norm(flow - by, axis=-1)) < 0.1


def test_large_motion_is_followed(builtin):
    flow = builtin(*panning(2, (192, 256), (41, -23)))
    assert np.median(np.linalg.norm(flow - (41, -23), axis=-1)) < 0.1


def test_specks_are_followed_to_a_part_of_a_pixel(builtin):
    first, second, truth, visible = scene_tensors(specks=1.0, max_objects=0)
    assert torch.equal(first[:, 0], first[:, 2])
    assert (builtin.module(first, second) - truth).norm(dim=1, keepdim=True)[visible.bool()].mean() < 0.1


def test_blank_frames_do_not_move(builtin):
    blank = np.full((64, 64), 200, np.uint8)
    assert np.abs(builtin(blank, blank)).max() < 0.5


def test_backward_flow_is_the_flow_of_the_swapped_pair(builtin):
    first, second = panning(2).astype(np.float32) / 255
    forward, backward = both_ways(builtin, first, second)
    np.testing.assert_allclose(forward, builtin(first, second), atol=1e-3)
    np.testing.assert_allclose(backward, builtin(second, first), atol=1e-3)


def test_the_module_takes_batches_and_passes_gradients_to_the_frames(builtin):
    pairs = [panning(2, step=step, seed=seed) for seed, step in enumerate([(2, 1), (-1, 3)])]
    first, second = (torch.tensor(np.stack(pairs)).permute(1, 0, 4, 2, 3) / 255).requires_grad_().unbind()
    flows = builtin.module(first, second)
    for flow, pair in zip(flows, pairs, strict=True):
        np.testing.assert_allclose(flow.detach().permute(1, 2, 0), builtin(*pair), atol=1e-3)
    for gradient in torch.autograd.grad(flows.mean(), (first, second)):
        assert 0 < gradient.norm() < torch.inf
    assert builtin.module(first[:, :1], second[:, :1]).shape == flows.shape


def test_half_precision_stays_close_on_wide_frames(builtin):
    first, second = torch.tensor(panning(2, (48, 1242))).permute(0, 3, 1, 2)[:, None] / 255
    with torch.no_grad():
        exact = builtin.module(first, second)
        with torch.autocast("cpu", torch.bfloat16):
            rough = builtin.module(first, second)
    assert rough.dtype == torch.float32
    assert (rough - exact)[..., 1000:].norm(dim=1).mean() < 0.05


def test_the_c_kernels_give_the_plain_flow(builtin):
    first, second = scene_tensors(size=(75, 110))[:2]
    with reference_ops():
        plain = builtin.module(first, second)
    assert (builtin.module(first, second) - plain).norm(dim=1).mean() < 1e-3


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("size", [(17, 33), (75, 90), (131, 197)])
def test_every_preset_follows_motion_both_ways(preset, size):
    frames = panning(2, size, (2.5, -1)).astype(np.float32) / 255
    forward, backward = both_ways(tacitflow.load(preset=preset), *frames)
    for flow in (forward, -backward):
        assert np.median(np.linalg.norm(flow - (2.5, -1), axis=-1)) < 0.15


@pytest.mark.parametrize(
    "presets",
    [
        ("fast", "default"),
        pytest.param(("default", "best"), marks=pytest.mark.xfail(strict=True, reason="0.119 px, and then 0.129")),
    ],
    ids=" to ".join,
)
def test_a_slower_preset_makes_less_error(presets):
    scenes = [scene_tensors(number, size=(128, 160), max_shift=12) for number in range(4)]
    first, second, truth, _ = map(torch.cat, zip(*scenes, strict=True))
    with torch.no_grad():
        flows = [tacitflow.load(preset=name, device="cpu").module(first, second) for name in presets]
    quicker, slower = ((flow - truth).norm(dim=1).mean() for flow in flows)
    assert slower < quicker


def test_the_flag_picks_the_preset(command, tmp_path):
    frames = panning(2, (100, 120))
    path = command("predict", write_frames(tmp_path / "in", frames), "-o", "flow.npy", "--preset", "fast").folder
    np.testing.assert_allclose(np.load(path), tacitflow.load(preset="fast")(*frames), atol=1e-4)
    assert np.abs(np.load(path) - tacitflow.load()(*frames)).max() > 0.01


def test_a_preset_that_cannot_be_had_is_explained(command, tiny):
    with pytest.raises(InputError, match="did you mean 'fast'"):
        tacitflow.load(preset="faster")
    assert "for tacit models" in command("export", "-m", tiny().folder, "--preset", "fast", *PLUGIN).refusal()


def test_no_tensor_is_made_on_a_default_device():
    model = get_model(TacitConfig(type="tacit"))
    first, second = scene_tensors(size=(32, 48))[:2]
    with torch.device("meta"):
        assert model(first, second, both_ways=True).backward[0].isfinite().all()


@pytest.mark.slow
def test_it_learns_from_random_weights_without_labels(command):
    settings = options("train.epoch_num=1", "train.epoch_size=30", "train.batch_size=2", "methods.collage.size=[64,64]")
    before, after = validation_lines(folder := command("-c", "demo", *settings).folder).values()
    assert after["val/scenes/epe"] < 0.7 * min(before["val/scenes/epe"], before["val/scenes/epe_zero"])
    with pytest.raises(InputError, match="gives no uncertainty"):  # nothing in this recipe teaches it
        tacitflow.load(folder)(*panning(2), uncertainty=True)
