"""The flow of a hard scene is the motion that its frames show."""

import cv2
import numpy as np
import pytest

from tacitflow.datasets.sets import get_dataset
from tacitflow.datasets.synthetic.hard import lab, surfaces
from tacitflow.datasets.synthetic.hard.bodies import bodies, swarm
from tacitflow.datasets.synthetic.hard.canvas import Canvas, Layer, Shadow, pixels, shift
from tacitflow.datasets.synthetic.hard.recording import _compressed
from tacitflow.datasets.synthetic.hard.scenes import HardScene, HardScenesConfig
from tacitflow.datasets.synthetic.hard.shapes import SQUARE
from tacitflow.datasets.synthetic.hard.surfaces import Surfaces
from tacitflow.datasets.synthetic.hard.travel import travel
from tacitflow.utils.errors import InputError
from tests.support import write_frame

SIZE = np.array([160, 128])


@pytest.fixture(autouse=True)
def few_textures(monkeypatch):
    monkeypatch.setattr(surfaces, "TEXTURES", 4)


def misfit(canvas, offset):
    ends = pixels(*SIZE) + canvas.flow + np.float32(offset)
    first, second = (cv2.GaussianBlur(frame, (0, 0), 0.8) for frame in canvas.frames)
    seen = cv2.remap(second, ends, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return np.abs(seen - first)[canvas.visible()].mean()


def tracers(size, drawn, rng):
    """Over a blank bed, since the bed does not move with the water."""
    drawn.any = lambda faint: drawn.plain(0.4)
    return lab.tracers(size, drawn, rng)


@pytest.mark.parametrize("kind", [bodies, swarm, travel, lab.fluid, tracers, lab.mesh])
def test_the_flow_fits_the_frames_better_than_any_that_is_a_little_off(kind):
    canvases = [kind(SIZE, Surfaces((), "test", rng), rng) for rng in map(np.random.default_rng, range(12))]
    for offset in ((0.4, 0), (-0.4, 0), (0, 0.4), (0, -0.4)):
        assert np.mean([misfit(each, offset) > misfit(each, 0) for each in canvases]) > 0.9


def test_an_object_hides_what_it_lands_on_and_its_blur_leaves_it_in_place():
    canvas, drawn = Canvas(SIZE, shutter=0.5), Surfaces((), "test", np.random.default_rng(0))
    canvas.paint(Layer(drawn.plain(0), np.eye(3)))
    canvas.paint(Layer(drawn.plain(1), shift(np.array([40, 10])), [10 * SQUARE + (50, 60)]))
    assert canvas.flow[60, 50].tolist() == [40, 10]
    assert [canvas.visible()[y, x] for x, y in ((50, 60), (90, 70), (20, 20))] == [True, False, True]
    for frame, middle in zip(canvas.frames, ((50, 60), (90, 70)), strict=True):
        light = frame.mean(2, keepdims=True)
        np.testing.assert_allclose((light * pixels(*SIZE)).sum((0, 1)) / light.sum(), middle, atol=0.3)
    assert 0.1 < canvas.frames[0][60, 63, 0] / canvas.frames[0][60, 50, 0] < 0.9


def test_a_shadow_travels_with_its_object_over_ground_that_stands_still():
    canvas, drawn = Canvas(SIZE), Surfaces((), "test", np.random.default_rng(0))
    canvas.paint(Layer(drawn.plain(0.8), np.eye(3)))
    ground, shadow = canvas.frames[0].copy(), Shadow(np.array([0, 40]), softness=4, depth=0.5)
    canvas.paint(Layer(drawn.plain(1), shift(np.array([40, 0])), [14 * SQUARE + (50, 40)], shadow=shadow))
    for frame, (under, beside) in zip(canvas.frames, ((50, 90), (90, 50)), strict=True):
        np.testing.assert_allclose((frame / ground)[80, [under, beside], 0], [0.5, 1], atol=0.01)
    assert not canvas.flow[60:].any()


def test_a_frozen_layer_has_flow_though_its_picture_stands_still():
    canvas, surface = Canvas(SIZE), Surfaces((), "test", np.random.default_rng(0)).any(faint=0)
    canvas.paint(Layer(surface, shift(np.array([5, 2])), frozen=True))
    assert canvas.flow[60, 50].tolist() == [5, 2]
    assert np.abs(canvas.frames[1] - canvas.frames[0]).mean() < 0.01 * canvas.frames[0].std()


def test_the_codec_keeps_the_order_and_the_colours_of_frames_of_any_size():
    frames = [np.full((33, 47, 3), colour, np.uint8) for colour in ((200, 40, 90), (30, 160, 220))]
    for seed in range(4):
        np.testing.assert_allclose(_compressed(frames, np.random.default_rng(seed)), frames, atol=8)


def test_a_layer_that_passes_the_camera_is_left_out():
    canvas, passing = Canvas(SIZE), np.array([[1, 0, 0], [0, 1, 0], [-0.01, 0, 1]])
    canvas.paint(Layer(Surfaces((), "test", np.random.default_rng(0)).plain(1), passing, [50 * SQUARE + 60]))
    assert not np.any([canvas.flow.any(), *(frame.any() for frame in canvas.frames)])


@pytest.mark.parametrize("size", [(17, 33), (96, 64)])
def test_a_scene_is_a_function_of_its_number_at_any_size(size):
    scenes = [HardScene(size, (), "test", number) for number in range(60)]
    firsts = [scene.frames()[0] for scene in scenes]
    assert len({first.tobytes() for first in firsts}) == len(scenes)
    for scene, first in zip(scenes, firsts, strict=True):
        np.testing.assert_array_equal(scene.frames()[0], first)
        assert first.shape == (*size, 3)
        assert np.isfinite(scene.truth().flow).all()


def test_photographs_become_surfaces_and_a_folder_without_any_is_refused(tmp_path):
    def frames(folder):
        pairs = get_dataset(HardScenesConfig(type="hard_scenes", size=(48, 64), photographs=folder)).train[0].pairs
        return np.stack([pairs[number].frames()[0] for number in range(6)])

    (tmp_path / "notes.txt").write_text("no picture")
    for folder, cause in ((tmp_path, "holds no pictures"), (tmp_path / "absent", "is no folder")):
        with pytest.raises(InputError, match=cause):
            frames(str(folder))
    write_frame(tmp_path / "a.JPG", seed=0)
    once = frames(str(tmp_path))
    write_frame(tmp_path / "other/a.png", seed=1)
    assert not np.array_equal(once, frames(str(tmp_path / "other")))
