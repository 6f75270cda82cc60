"""What the built-in model does where a pyramid of patches is lost."""

import cv2
import numpy as np
import pytest
import torch
from hard_cases import fast_object, moved_frame, on_backdrop
from scoring import errors

import tacitflow
from tacitflow.formats.frames import to_array, to_tensor
from tacitflow.ops.image.filters import halve
from tacitflow.ops.matching.global_search import find_alignment
from tacitflow.ops.reference import batched_on_cpu, reference_ops
from tests.clips import panning


@pytest.fixture(scope="module")
def builtin():
    return tacitflow.load(device="cpu")


def unaligned(estimate):
    @torch.no_grad()
    def flow(*frames):
        return to_array(estimate.module(*(to_tensor(each)[None] for each in frames))[0])

    return flow


def test_a_faint_sky_is_not_dragged_along_by_a_fast_wing(builtin, real_data):
    training = real_data / "sintel/training"
    frames = [cv2.imread(str(training / f"final/temple_3/frame_00{n}.png"), cv2.IMREAD_COLOR_RGB) for n in (22, 23)]
    truth = cv2.readOpticalFlow(str(training / "flow/temple_3/frame_0022.flo"))
    assert errors(builtin, [(*frames, truth)]) < 21  # DIS has 43 px


def test_small_fast_objects_are_found(builtin):
    pairs = [fast_object(seed, side, (192, 256)) for seed, side in enumerate((16, 32) * 3)]
    assert np.median(errors(builtin, pairs)) < 3


@pytest.mark.parametrize("motion", [{"shift": 235, "side": 320}, {"degrees": 45}, {"degrees": -130, "shift": 20}])
def test_a_large_shift_or_turn_is_followed_both_ways_even_out_of_view(builtin, motion):
    first, second, truth = moved_frame(3, **{"side": 256} | motion)
    assert errors(builtin, [(first, second, truth)]) < 0.2
    assert np.linalg.norm(builtin(second, first, backward=True).backward - truth, axis=-1).mean() < 0.5
    assert errors(unaligned(builtin), [(first, second, truth)]) > 1


@pytest.mark.parametrize("most", [1, pytest.param(0.2, marks=pytest.mark.xfail(strict=True, reason="it is 0.27 px"))])
def test_where_the_network_finds_a_large_shift_itself_the_pixels_that_leave_still_follow_it(builtin, most):
    assert errors(builtin, [moved_frame(1, shift=300)]) < most


def test_a_large_fast_object_is_not_taken_for_the_whole_frame(builtin):
    frames = 96 + np.stack([panning(1, (192, 192), seed=1)[0] // 4] * 2)
    for frame, left in zip(frames, (4, 66), strict=True):
        frame[26:166, left : left + 110] = panning(1, (140, 110), seed=2)[0]
    assert find_alignment(halve(halve(torch.from_numpy(frames).permute(0, 3, 1, 2) / 255)), 4).used
    flow = builtin(*frames)
    assert np.median(np.abs(flow[:16])) < 0.5
    np.testing.assert_allclose(flow[96, 60], (62, 0), atol=0.5)


@pytest.mark.parametrize("seed", range(4))
def test_a_pattern_that_looks_the_same_upside_down_is_not_turned(builtin, seed):
    half = panning(1, (68, 136), seed=seed)[0]
    pattern = np.vstack([half, half[::-1, ::-1]])
    np.testing.assert_allclose(
        np.median(np.abs(builtin(pattern[4:-4, 4:-4], pattern[2:-6, 1:-7])), (0, 1)), (3, 2), atol=0.1
    )


@pytest.mark.parametrize(("level", "noise"), [(0, 0), (255, 0), (100, 0.01)])
def test_a_blank_backdrop_stands_still_and_its_object_moves(builtin, level, noise):
    first, second, truth = on_backdrop(0, level, noise, (160, 224))
    assert errors(builtin, [(first, second, truth)]) < 1
    np.testing.assert_allclose(builtin(first, second)[65:95, 95:125].mean((0, 1)), (6, 3), atol=0.1)


def test_the_inside_of_a_plain_object_moves_with_its_edges(builtin):
    frames = np.zeros((2, 160, 224), np.uint8)
    frames[0, 50:110, 80:140] = frames[1, 52:112, 84:144] = 200
    np.testing.assert_allclose(builtin(*frames)[70:90, 100:120].mean((0, 1)), (4, 2), atol=0.5)


def test_a_faint_texture_moves_beside_a_bright_still_object(builtin):
    frames = 0.1 + panning(2, (160, 224), (3, -2)).astype(np.float32) / 255 / 50
    frames[:, 50:110, 80:140] = 1
    np.testing.assert_allclose(np.median(builtin(*frames)[:25], axis=(0, 1)), (3, -2), atol=0.3)


def test_an_ordinary_pair_is_not_aligned(builtin):
    frames = panning(2, (128, 160), (9, -4)) / np.float32(255)
    np.testing.assert_allclose(builtin(*frames), unaligned(builtin)(*frames), atol=1e-4)


@pytest.mark.parametrize("path", [batched_on_cpu, reference_ops])
def test_each_pair_of_a_batch_is_searched_as_it_is_alone(builtin, path):
    shape = (160, 160)
    pairs = [moved_frame(1, degrees=60, side=160), fast_object(0, 16, shape), on_backdrop(0, shape=shape)]
    with path():
        flows = builtin(*(torch.stack([to_tensor(pair[n]) for pair in pairs]) for n in (0, 1)))
        alone = [builtin(first, second) for first, second, _ in pairs]
    for flow, expected in zip(flows, alone, strict=True):
        assert np.linalg.norm(to_array(flow) - expected, axis=-1).mean() < 0.01
