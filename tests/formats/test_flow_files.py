import logging
import struct

import cv2
import numpy as np
import pytest

from tacitflow.formats.colour_wheel import colour_flow, colour_scale
from tacitflow.formats.flow_files import read_flow, write_flow
from tacitflow.utils.errors import InputError

SUFFIXES = [".flo", ".flo5", ".png", ".pfm", ".npy"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.versions
def test_round_trip_with_unknown_pixels(tmp_path, suffix, seed):
    rng = np.random.default_rng(seed)
    flow = rng.uniform(-511, 511, (*rng.integers(1, 20, 2), 2)).astype(np.float32)
    flow[rng.random(flow.shape[:2]) < 0.2] = np.nan
    url = str(tmp_path / f"flow [é]{suffix}")
    write_flow(url, flow)
    np.testing.assert_allclose(read_flow(url), flow, rtol=0, atol=1 / 128 if suffix == ".png" else 0)


def test_the_bytes_are_those_of_the_specifications(tmp_path):
    flow = np.array([[[1.5, -2]], [[3, 4]]], np.float32)
    write_flow(str(tmp_path / "a.flo"), flow)
    write_flow(str(tmp_path / "a.png"), flow)
    (tmp_path / "big.pfm").write_bytes(b"PF\n1 2\n1.0\n" + struct.pack(">6f", 3, 4, 0, 1.5, -2, 0))
    assert (tmp_path / "a.flo").read_bytes() == b"PIEH" + struct.pack("<2i4f", 1, 2, 1.5, -2, 3, 4)
    assert cv2.imread(str(tmp_path / "a.png"), cv2.IMREAD_UNCHANGED)[0, 0].tolist() == [1, 32768 - 128, 32768 + 96]
    np.testing.assert_array_equal(read_flow(str(tmp_path / "big.pfm")), flow)


def test_kitti_png_clips_and_counts_what_it_cannot_hold(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tacitflow"), "propagate", True)
    write_flow(str(tmp_path / "a.png"), np.array([[[600, 0], [0, -900], [-512, 1]]], np.float32))
    assert "2 pixels" in caplog.text
    np.testing.assert_allclose(read_flow(str(tmp_path / "a.png")), [[[512, 0], [0, -512], [-512, 1]]], atol=0.02)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("share", [0, 0.01, 0.5])
@pytest.mark.versions
def test_a_cut_off_file_is_named(tmp_path, suffix, share):
    path = tmp_path / f"a{suffix}"
    write_flow(str(path), np.random.default_rng(0).normal(size=(10, 10, 2)))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=f"a{suffix} is cut off"):
        read_flow(str(path))


def test_noise_in_a_still_scene_is_drawn_near_white():
    assert colour_flow(np.random.default_rng(0).normal(0, 0.01, (20, 20, 2))).min() > 240


def test_one_scale_serves_several_frames():
    video = np.array([[[[10.0, 0]]], [[[5, 0]]], [[[np.nan, 0]]]])
    scale = colour_scale(video)
    colours = [colour_flow(frame, scale)[0, 0] for frame in video]
    np.testing.assert_allclose(colours, [[255, 0, 0], [255, 127, 127], [0, 0, 0]], atol=1)
