"""Large frames are worked on in strips, and get the flow of the whole."""

from functools import partial

import numpy as np
import pytest
import torch

import tacitflow
from tacitflow.ops.image import strips
from tacitflow.ops.matching.global_search import Alignment, Similarity
from tacitflow.ops.reference import reference_ops
from tests.clips import panning
from tests.support import scene_tensors


@pytest.fixture
def thin_strips(monkeypatch):
    """Switches them on, and gives the list of the results that were put together from strips."""

    def start():
        joined, empty_like = [], strips._empty_like
        for name, value in {"LARGE": 0, "STRIP": 0, "FEWEST_MARGINS": 1}.items():
            monkeypatch.setattr(strips, name, value)
        monkeypatch.setattr(strips, "_empty_like", lambda *given: joined.append(given[1]) or empty_like(*given))
        return joined

    return start


@pytest.mark.parametrize(
    ("name", "plain", "both_ways"), [("builtin-2", False, True), ("builtin-3", True, False), ("builtin", True, True)]
)
@torch.no_grad()
def test_strips_give_the_flow_of_the_whole(thin_strips, name, plain, both_ways):
    network = tacitflow.load(name, device="cpu").module.network
    pair = scene_tensors(size=(301, 53), max_shift=12)[:2]
    with reference_ops(plain):
        whole = network(*pair, both_ways=both_ways)
        heights = thin_strips()
        torch.testing.assert_close(network(*pair, both_ways=both_ways), whole, rtol=0, atol=1e-3)
    assert {301, 151, 76} <= set(heights)


def test_strips_undo_an_alignment_as_the_whole_does(thin_strips):
    motion = Similarity(*torch.tensor([[0.9, 0.3], [20, -8]]).view(2, 1, 2, 1, 1))
    undo = partial(Alignment(motion, torch.ones(1, 1, 1, 1, dtype=torch.bool)).undone, torch.randn(2, 2, 41, 60), [])
    with torch.no_grad():
        whole, heights = undo(), thin_strips()
        torch.testing.assert_close(undo(), whole)
    assert heights


def test_a_large_frame_that_is_not_copied_gets_the_same_flow(monkeypatch):
    frames, estimator = panning(2) / np.float32(255), tacitflow.load()
    copied = estimator(*frames)
    monkeypatch.setattr("tacitflow.inference.estimator.MOST_COPIED", 0)
    np.testing.assert_allclose(estimator(*frames), copied, atol=1e-3)
