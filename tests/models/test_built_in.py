"""The figures that the model card promises for measurements."""

from itertools import product

import cv2
import numpy as np
import pytest
import torch
from hard_cases import speckle_bias
from scoring import errors, piv_pairs
from uncertainty import TENTH, measured

import tacitflow
from tacitflow.augment.composing import compose
from tacitflow.augment.compositions import CompositionConfig, draw_composition
from tacitflow.augment.exposure import expose
from tacitflow.datasets.synthetic.scenes import Scenes, ScenesConfig
from tacitflow.formats.frames import to_array, to_tensor
from tacitflow.utils.randomness import keyed_rng
from tests.clips import panning, write_frames
from tests.support import shared_folder

TINY, SMALL = (17, 33), (101, 131)


@pytest.fixture(scope="module")
def builtin():
    return tacitflow.load(device="cpu")


def test_particles_and_speckle_are_measured_to_lab_precision(builtin):
    samples = shared_folder("samples")
    assert errors(builtin, piv_pairs(samples / "piv")).mean() < 0.13
    assert speckle_bias(samples / "speckle", builtin) < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_very_smooth_frames_move_as_far_as_sharp_ones(builtin, seed):
    sharp = panning(2, (224, 224), (4, 0), seed) / np.float32(255)
    frames = [cv2.GaussianBlur(frame, (0, 0), 12)[32:-32, 32:-32] for frame in sharp]
    assert np.linalg.norm(builtin(*frames) - (4, 0), axis=-1).mean() < 0.1


def collage(number):
    """Two frames and their flow: cut-outs over a moving view, larger and faster than those of any recipe."""
    stills = Scenes(ScenesConfig(size=(256, 256), max_shift=0, max_objects=0, textures="mixed"), "validation", 6)
    config, frame = CompositionConfig(size=(256, 384), max_shift=80, objects=8), to_tensor(stills[number].frames()[0])
    source = torch.cat([frame, torch.zeros_like(frame[:2]), torch.ones_like(frame[:1])]).expand(2, -1, -1, -1)
    composition = draw_composition(config, frame.shape[1:], keyed_rng(0, "validation collage", number))
    frames, flows, _ = compose(source[:, None], composition, config.size)
    return *map(to_array, expose(frames[:, 0], composition.exposure)), to_array(flows[0, 0])


@pytest.fixture(scope="module")
def on_collages(builtin):
    return list(zip(*(measured(builtin, collage(number)) for number in range(6)), strict=True))


def missed(value, figure):
    return pytest.param(value, marks=pytest.mark.xfail(strict=True, reason=f"it is {figure}"))


@pytest.mark.parametrize("most", [0.6, missed(0.5, 0.55)])  # a guess would leave 1
def test_the_uncertainty_finds_the_errors(on_collages, most):
    assert np.mean(on_collages[3], axis=0)[0, TENTH] < most


def test_the_uncertainty_states_the_size_of_the_errors(on_collages):
    stated, true, *_ = on_collages
    assert 0.5 < np.mean(stated) / np.mean(true) < 2


@pytest.mark.parametrize("preset", ["fast", "default", "best"])
@pytest.mark.parametrize("size", [TINY, SMALL])
def test_asking_for_the_uncertainty_leaves_the_flow_alone(preset, size):
    estimate, frames = tacitflow.load(preset=preset), panning(2, size)
    motion = estimate(*frames, uncertainty=True, backward=True)
    np.testing.assert_allclose(motion.flow, estimate(*frames), atol=1e-3)
    assert motion.uncertainty.shape == size
    assert motion.uncertainty.min() > 0


@pytest.mark.parametrize(
    "case",
    [
        missed(("fast", TINY), "0.85 px"),
        ("default", TINY),
        missed(("best", TINY), "0.33 px"),
        *product(("fast", "default", "best"), [SMALL]),
    ],
    ids=str,
)
def test_a_plain_pan_has_little_uncertainty(case):
    preset, size = case
    assert np.median(tacitflow.load(preset=preset)(*panning(2, size), uncertainty=True).uncertainty) < 0.3


def test_each_generation_is_had_by_its_name(command, tmp_path):
    frames = panning(2)
    folder = write_frames(tmp_path / "in", frames)
    flows = [np.load(command("predict", folder, "-m", f"builtin-{n}", "-o", f"{n}.npy").folder) for n in (2, 3, 4)]
    np.testing.assert_allclose(flows[-1], tacitflow.load()(*frames), atol=1e-4)
    assert min(np.abs(flows[place] - flows[place - 1]).max() for place in range(3)) > 0.01
