import tracemalloc

import numpy as np
import pytest

from tacitflow.footage.search.keywords import open_clip
from tests.clips import all_frames, write_frames

FRAMES = np.random.default_rng(0).integers(0, 256, (6, 12, 16), np.uint8)


@pytest.mark.parametrize("kind", ["median", "min"])
def test_each_exposure_of_double_frames_loses_its_own_background(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("tacitflow.footage.background.BAND", 100)
    clip, _ = open_clip(write_frames(tmp_path, FRAMES), {"background": kind, "double_frame": True})
    pairs = FRAMES.reshape(3, 2, 12, 16) / 255
    np.testing.assert_allclose(
        all_frames(clip).reshape(pairs.shape), pairs - getattr(np, kind)(pairs, axis=0), atol=1e-6
    )
    assert (clip.starts(1), clip.frame_name(2)) == ([0, 2, 4], "f2")


def test_pixels_with_no_data_take_no_part():
    frames = FRAMES[:5].astype(np.float32)
    frames[:2, :4] = np.nan
    np.testing.assert_array_equal(
        all_frames(open_clip(frames, {"background": "median"})[0]), frames - np.nanmedian(frames, axis=0)
    )


def test_its_memory_does_not_grow_with_the_length(monkeypatch):
    monkeypatch.setattr("tacitflow.footage.background.BAND", 1 << 14)
    frames = np.broadcast_to(np.ones((128, 128), np.float32), (5000, 128, 128))
    tracemalloc.start()
    assert not next(open_clip(frames, {"background": "median"})[0].read([0])).any()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert most < 10 * frames[0].nbytes


def test_fit_sees_the_same_frames(command, tmp_path):
    result = command("fit", write_frames(tmp_path / "clip", FRAMES[:2]), "--background", "median", "--steps", 1)
    assert "--background median needs 3 frames" in result.refusal()
