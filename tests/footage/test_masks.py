import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from tacitflow.footage.search.mask_files import with_masks
from tacitflow.utils.errors import InputError
from tests.clips import clips_of, panning, write_frames

Y, X = np.indices((48, 64))
DISC = np.hypot(Y - 24, X - 32) < 18
LABELS = np.select([X < 20, X < 40, Y < 30], [1, 2, 7]).astype(np.uint8)
GREY = panning(4)[..., 1]


def masked(tmp_path, mask, frames=GREY):
    (clip,) = with_masks(clips_of(write_frames(tmp_path / "frames", frames)), str(tmp_path / mask))
    return clip


def paletted(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(np.ravel(colours).tolist())
    return image


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("ones.png", Image.fromarray(DISC.astype(np.uint8))),
        ("bits.png", Image.fromarray(DISC)),
        ("bits.tif", Image.fromarray(DISC)),
        ("lossy.jpg", Image.fromarray(255 * DISC.astype(np.uint8))),
        ("red.png", Image.fromarray((DISC[..., None] * [255, 0, 0]).astype(np.uint8))),
        ("clear.png", Image.fromarray(np.dstack([np.full_like(X, 255)] * 3 + [255 * DISC]).astype(np.uint8))),
        ("white first.gif", paletted(~DISC, [[255] * 3, [0] * 3])),
        ("green first.png", paletted(~DISC, [[0, 255, 0], [0] * 3])),
        ("shares.tif", Image.fromarray(np.where(DISC, (X + 1) / 100, np.nan).astype(np.float32))),
    ],
)
def test_a_mask_is_the_same_however_it_is_saved(tmp_path, name, image):
    image.save(tmp_path / name)
    masks = masked(tmp_path, name).masks
    np.testing.assert_array_equal(masks.labels(2) != 0, DISC)
    assert not masks.label_values


def test_the_shades_of_a_smoothed_edge_are_no_labels(tmp_path):
    cv2.imwrite(str(tmp_path / "m.png"), cv2.circle(np.zeros((48, 64), np.uint8), (32, 24), 18, 255, -1, cv2.LINE_AA))
    assert not masked(tmp_path, "m.png").masks.label_values


@pytest.mark.parametrize(
    ("name", "image", "names"),
    [
        ("bytes.png", Image.fromarray(LABELS), "1 2 7"),
        ("deep.png", Image.fromarray(LABELS * np.uint16(300)), "300 600 2100"),
        ("floats.tif", Image.fromarray(LABELS.astype(np.float32)), "1 2 7"),
        ("palette.png", paletted(LABELS, np.arange(8)[:, None] * [30, 7, 0]), "1 2 7"),
        ("colours.png", Image.fromarray((LABELS[..., None] * [16, 0, 1]).astype(np.uint8)), "#100001 #200002 #700007"),
    ],
)
def test_labels_keep_their_names(tmp_path, name, image, names):
    image.save(tmp_path / name)
    masks = masked(tmp_path, name).masks
    assert list(map(masks.label_name, masks.label_values)) == names.split()
    np.testing.assert_array_equal(masks.labels(0) == masks.label_values[1], LABELS == 2)


@pytest.mark.filterwarnings("ignore:.*stored as RGB")
@pytest.mark.parametrize("count", [3, 4], ids=["a mask a pair", "a mask a frame"])
@pytest.mark.parametrize("kind", ["plain", "slices", "folder"])
def test_each_frame_has_its_own_mask_and_a_last_one_without_is_whole(tmp_path, kind, count):
    stack = np.stack([np.roll(DISC, 4 * n, axis=1) for n in range(count)]).astype(np.uint8)
    if kind == "folder":
        write_frames(tmp_path / "masks.tif", stack)
    else:
        tifffile.imwrite(
            tmp_path / "masks.tif", stack, **({"imagej": True, "metadata": {"axes": "ZYX"}} if kind == "slices" else {})
        )
    masks = [*stack, np.ones_like(DISC)]
    for start, pair in enumerate(masked(tmp_path, "masks.tif").pairs([0, 1, 2], 1)):
        np.testing.assert_array_equal(np.isfinite(pair).all(axis=-1), masks[start : start + 2])


def test_what_lies_outside_the_mask_does_not_set_the_scale(tmp_path):
    cv2.imwrite(str(tmp_path / "m.png"), DISC.astype(np.uint8))
    first, _ = next(masked(tmp_path, "m.png", np.where(DISC, GREY, np.uint16(60000))).pairs([0], 1))
    assert np.nanmax(first) - np.nanmin(first) > 0.8


@pytest.mark.parametrize(
    ("stack", "complaint"),
    [
        (np.ones((6, 48, 64)), "holds 6 masks, but .* has 4 frames"),
        (np.zeros((48, 64)), "black all over"),
        (np.ones((64, 48)), "is 64 x 48, but"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(tmp_path, stack, complaint):
    tifffile.imwrite(tmp_path / "m.tif", stack.astype(np.uint8))
    with pytest.raises(InputError, match=complaint):
        masked(tmp_path, "m.tif")


@pytest.mark.parametrize(("fill", "advice"), [(-9999, "--nodata=-9999.0"), (0, None), (np.nan, None)])
def test_a_fill_value_that_was_not_named_has_no_data_and_is_pointed_out(tmp_path, caplog, fill, advice):
    tifffile.imwrite(tmp_path / "map.tif", np.where(DISC, GREY[:2] / 10 + 280, fill).astype(np.float32))
    (frame,) = clips_of(tmp_path / "map.tif")[0].scaled([1])
    assert np.array_equal(np.isfinite(frame[..., 0]), DISC | (fill == 0))
    assert np.ptp(frame[DISC]) > 0.9 or fill == 0
    assert advice in caplog.text if advice else not caplog.text
