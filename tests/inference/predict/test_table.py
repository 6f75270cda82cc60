import cv2
import numpy as np
import pytest
import tifffile

from tacitflow.formats.flow_files import read_flow
from tacitflow.inference.predict.statistics import figures_by_group
from tests.clips import panning, write_frames
from tests.results import rows_of


@pytest.mark.parametrize("count", [1, 40])
def test_the_figures_of_groups_are_those_of_each_alone(count):
    rng = np.random.default_rng(0)
    velocity, other, groups = rng.normal(size=(90, 2)), rng.random(90), rng.integers(count, size=90)
    for group, row in enumerate(figures_by_group(velocity, [other], groups, count)):
        if not (own := groups == group).any():
            assert np.isnan(row).all()
            continue
        speed = np.linalg.norm(velocity[own], axis=-1)
        expected = [speed.mean(), *np.percentile(speed, [50, 95]), *velocity[own].mean(axis=0), other[own].mean()]
        assert row == pytest.approx(expected)


def test_each_label_has_a_row_for_each_pair(command, tmp_path):
    right, left = panning(3, (48, 48), (2, 0)), panning(3, (48, 48), (-1, 0), seed=1)
    write_frames(tmp_path / "frames", np.concatenate([right, left], axis=2))
    labels = np.zeros((3, 48, 96), np.uint16)
    labels[:, 6:42, 6:40], labels[:, 6:42, 56:90], labels[1, :4, :4] = 3, 700, 9
    tifffile.imwrite(tmp_path / "labels.tif", labels, imagej=True, metadata={"axes": "TYX"})
    rows = rows_of(command("predict", "frames", "-o", "speed.csv", "--mask", "labels.tif").folder)
    assert [(row["frame"], row["label"]) for row in rows] == [(n, label) for n in "01" for label in ("3", "9", "700")]
    assert (rows[1]["mean_u_px_per_frame"], rows[1]["note"]) == ("", "absent")
    assert [float(rows[n]["mean_u_px_per_frame"]) for n in (0, 2, 3, 5)] == pytest.approx([2, -1, 2, -1], abs=0.2)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_every_format_marks_unknown_flow_and_a_pair_with_none_known_has_no_figures(command, tmp_path):
    grey = panning(3, (32, 48))[..., 0].astype(np.float32)
    grey[:, :, :8], grey[2] = np.nan, np.nan
    tifffile.imwrite(tmp_path / "clip.tif", grey[[0, 1, 2, 2]], imagej=True, metadata={"axes": "TYX"})
    formats = "flo,kitti,npy,pfm,colour,video,tiff,csv"
    out = command("predict", "clip.tif", "-o", "out", "-f", formats, "--occlusion", "--backward").folder
    unknown = np.isnan(grey[0])
    for suffix in ("flo", "png", "npy", "pfm"):
        assert (np.isnan(read_flow(str(out / f"000000.{suffix}"))[..., 0]) == unknown).all()
    assert (cv2.imread(str(out / "000000_colour.png"))[:32].any(axis=-1) != unknown).all()
    assert (np.isnan(tifffile.imread(out / "flow.tif")[0, [0, 1, 4]]) == unknown).all()
    first, *_, last = rows_of(out / "speed.csv")
    assert float(first["mean_u_px_per_frame"]) == pytest.approx(2, abs=0.2)
    assert list(last.values())[2:] == [""] * 7 + ["no data"]
