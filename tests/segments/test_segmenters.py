import cv2
import numpy as np
import pytest
import torch

from tacitflow.segments.choice import DEFAULT_SAM, open_segmenter
from tacitflow.segments.classical import classical_segments
from tacitflow.segments.files import Files
from tacitflow.segments.masks import Segments, from_masks
from tacitflow.utils.errors import InputError


def boxes(*corners):
    masks = np.zeros((len(corners), 300, 400), bool)
    for mask, (top, left, height, width) in zip(masks, corners, strict=True):
        mask[top : top + height, left : left + width] = True
    return masks


def test_a_pixel_takes_the_smallest_mask_that_covers_it():
    ids = from_masks(boxes((10, 10, 5, 5), (0, 0, 100, 100), (0, 0, 20, 20))).ids
    assert len({ids[12, 12], ids[2, 2], ids[50, 50], 0}) == 4
    assert (ids == ids[12, 12]).sum() == 25
    assert ids[200, 200] == 0


@pytest.mark.parametrize(
    ("size", "parts", "hollow", "is_key"),
    [((50, 300), 5, 0, 1), ((49, 99), 5, 0, 0), ((99, 301), 5, 0, 0), ((99, 99), 4, 0, 0), ((99, 99), 5, 1, 0)],
)
def test_a_key_object_is_plump_of_middling_size_and_has_parts(size, parts, hollow, is_key):
    masks = boxes((0, 0, *size), *((0, 5 * n, 3, 3) for n in range(parts)))
    masks[0, 9:90, 9:90] &= not hollow
    assert np.array_equal(from_masks(masks).objects, masks[:is_key])


def two_things():
    frame = np.full((120, 200, 3), 0.5, np.float32)
    cv2.circle(frame, (50, 60), 25, (0.9, 0.1, 0.1), -1)
    frame[30:70, 120:170] = (0.1, 0.2, 0.8)
    return frame, [frame[..., 0] > 0.8, frame[..., 2] > 0.7]


def overlap(one, two):
    return (one & two).sum() / (one | two).sum()


def test_the_classical_segmenter_finds_plain_things_in_noise():
    frame, things = two_things()
    found = classical_segments(frame + np.random.default_rng(0).normal(0, 0.02, frame.shape).astype(np.float32))
    assert found.ids.min() == 1
    assert min(max(overlap(mask, thing) for mask in found.objects) for thing in things) > 0.9


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (17, 33), (900, 1200)])
def test_the_classical_segmenter_takes_any_size(size):
    found = classical_segments(np.zeros((*size, 3), np.float32))
    assert (found.ids.shape, found.ids.max(), found.objects.shape) == (size, 1, (0, *size))


@pytest.mark.slow
@pytest.mark.parametrize("name", [DEFAULT_SAM, "facebook/sam2.1-hiera-tiny"])
def test_the_real_model_finds_the_things_in_a_frame(name):
    try:
        segmenter = open_segmenter(name, torch.device("cpu"), grid=4)
    except InputError as error:
        if not isinstance(error.__cause__, OSError):
            raise
        pytest.skip(f"the model hub is out of reach: {error}")
    frame, things = two_things()
    cv2.circle(frame, (75, 75), 25, (0.9, 0.1, 0.1), -1)  # so that a point of the grid lies well inside
    ids, things[0] = segmenter(frame).ids, frame[..., 0] > 0.8
    assert min(max(overlap(ids == each, thing) for each in np.unique(ids[ids > 0])) for thing in things) > 0.9


def test_a_model_that_is_not_sam_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(InputError, match="not a whole SAM or SAM 2 model"):
        open_segmenter(str(tmp_path), torch.device("cpu"))


@pytest.mark.parametrize("count", [1, 255, 256, 5000])
def test_our_files_hold_any_count_of_segments_and_are_small(tmp_path, count):
    files, objects = Files.under(str(tmp_path), "clip/frame.1"), boxes(*((9 * n, 7, 60, 91) for n in range(count % 9)))
    files.write(Segments(ids := np.arange(300 * 400).reshape(300, 400) % (count + 1), objects))
    assert np.array_equal(files.read_ids(), ids)
    assert np.array_equal(files.read_objects(), objects)
    assert (tmp_path / "key_objects/clip/frame.1.npz").stat().st_size < 3000


@pytest.mark.parametrize("count", [0, 1, 3])
def test_upstreams_files_load_as_they_are(tmp_path, count):
    files, masks = Files(str(tmp_path / "ids"), str(tmp_path / "objects")), boxes(*[(0, 9, 60, 90)] * count)
    cv2.imwrite(files.ids + ".png", 255 * np.eye(9, dtype=np.uint8))
    np.save(files.objects + ".npy", 255 * masks.transpose(1, 2, 0).astype(np.uint8))
    assert np.array_equal(files.read_ids(), 255 * np.eye(9))
    assert [mask.tolist() for mask in files.read_objects()] == masks.tolist()


def test_each_colour_of_a_picture_is_a_segment(tmp_path):
    cv2.imwrite(str(tmp_path / "ids.png"), np.array([[[0, 0, 0], [0, 0, 1], [1, 0, 0], [0, 0, 1]]], np.uint8))
    assert Files(str(tmp_path / "ids"), "").read_ids().tolist() == [[0, 2, 1, 2]]


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_a_pickle_or_a_cut_off_file_is_named(tmp_path, suffix):
    with (tmp_path / f"objects{suffix}").open("wb") as file:
        np.save(file, np.array([{}], object)) if suffix == ".npy" else file.write(b"PK\x03\x04 cut")
    with pytest.raises(InputError, match=rf"objects\{suffix} is cut off or does not hold key objects"):
        Files("", str(tmp_path / "objects")).read_objects()
