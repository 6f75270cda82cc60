"""The figures that the model card promises for measurements."""

import numpy as np
import pytest
from hard_cases import speckle_bias
from scoring import errors, generated_pairs, piv_pairs
from uncertainty import TENTH, measured

import tacitflow
from tests.clips import panning, write_frames
from tests.support import shared_folder


@pytest.fixture(scope="module")
def builtin():
    return tacitflow.load(device="cpu")


def test_particles_and_speckle_are_measured_to_lab_precision(builtin):
    samples = shared_folder("samples")
    assert errors(builtin, piv_pairs(samples / "piv")).mean() < 0.18
    assert speckle_bias(samples / "speckle", builtin) < 0.01


def test_the_uncertainty_finds_the_errors_and_states_their_size(builtin):
    stated, true, _, curves = zip(*(measured(builtin, pair) for pair in generated_pairs(6)["generated"]), strict=True)
    assert 0.5 < np.mean(stated) / np.mean(true) < 2
    assert np.mean(curves, axis=0)[0, TENTH] < 0.5  # a guess would leave 1


@pytest.mark.parametrize("preset", ["fast", "default", "best"])
@pytest.mark.parametrize("size", [(17, 33), (101, 131)])
def test_asking_for_the_uncertainty_leaves_the_flow_alone(preset, size):
    estimate, frames = tacitflow.load(preset=preset), panning(2, size)
    motion = estimate(*frames, uncertainty=True, backward=True)
    np.testing.assert_allclose(motion.flow, estimate(*frames), atol=1e-3)
    assert motion.uncertainty.shape == size
    assert 0 < np.median(motion.uncertainty) < 0.3


def test_each_generation_is_had_by_its_name(command, tmp_path):
    frames = panning(2)
    folder = write_frames(tmp_path / "in", frames)
    flows = [np.load(command("predict", folder, "-m", f"builtin-{n}", "-o", f"{n}.npy").folder) for n in (2, 3, 4)]
    np.testing.assert_allclose(flows[-1], tacitflow.load()(*frames), atol=1e-4)
    assert min(np.abs(flows[place] - flows[place - 1]).max() for place in range(3)) > 0.01
