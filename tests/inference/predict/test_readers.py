"""Our files in the programs that people open them with. `make readers` installs those that are too heavy otherwise."""

import av
import numpy as np
import pytest

from tacitflow.formats.video_writer import VideoWriter, join_videos
from tests.clips import panning, write_frames


@pytest.fixture
def predicted(command, tmp_path):
    """48 x 64 px of 0.5 mm that move by (2, 1) px, apart from a corner that is masked."""
    write_frames(tmp_path / "clip", panning(3))
    write_frames(tmp_path, [np.pad(np.zeros((16, 16), np.uint8), ((0, 32), (0, 48)), constant_values=1)], ["mask.png"])
    flags = ("--mask", "mask.png", "--pixel-size", "0.5mm", "--grid", 16)
    return lambda *more: command("predict", "clip", "-o", "out", *flags, *more).folder


def test_vtk_reads_a_flat_field_in_its_units(predicted):
    reader = pytest.importorskip("vtkmodules.vtkIONetCDF").vtkNetCDFCFReader()
    reader.SetFileName(str(predicted("-f", "nc", "--mean") / "flow.nc"))
    reader.Update()
    assert reader.GetOutput().GetBounds() == pytest.approx((3.75, 27.75, 3.75, 19.75, 0, 0))
    assert reader.GetOutput().GetPointData().GetArray("u").GetRange() == pytest.approx((1, 1), abs=0.05)


def test_openpiv_draws_the_valid_vectors(predicted):
    tools = pytest.importorskip("openpiv.tools")
    _, axes = tools.display_vector_field(predicted("--derive", "vorticity") / "f0.txt")
    valid, invalid = axes.collections
    assert (len(valid.U), invalid.U.tolist()) == (11, [0])
    assert pytest.approx(np.tile((1, 0.5), (11, 1)), abs=0.05) == np.array([valid.U, valid.V]).T


def test_pivpy_reads_the_vectors_as_it_reads_openpivs_own(predicted, tmp_path):
    pivpy, tools = pytest.importorskip("pivpy.io"), pytest.importorskip("openpiv.tools")
    ours = predicted("--derive", "vorticity") / "f0.txt"
    tools.save(tmp_path / "f0.txt", *np.loadtxt(ours).T[:6])
    found, wanted = (pivpy.load_openpiv_txt(path) for path in (ours, tmp_path / "f0.txt"))
    assert dict(found.sizes) == {"y": 3, "x": 4, "t": 1}
    for name in ("x", "y", "u", "v", "chc"):
        np.testing.assert_allclose(found[name], wanted[name], rtol=1e-3)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_a_video_says_how_its_colours_are_coded(tmp_path, suffix):
    with (tmp_path / "part.mp4").open("wb") as file:
        writer = VideoWriter(file, ".mp4", 25)
        writer.write(np.full((16, 16, 3), (0, 255, 0), np.uint8))
        writer.close()
    join_videos([tmp_path / "part.mp4"], tmp_path / "video", suffix, "")
    with av.open(str(tmp_path / "video")) as video:
        frame = next(video.decode(video=0))
    assert (frame.colorspace, frame.color_primaries, frame.color_trc, frame.color_range) == (1, 1, 1, 1)
    assert frame.to_ndarray()[0, 0] == pytest.approx(16 + 219 * 0.7152, abs=1.5)  # the luma of BT.709's green
    assert frame.to_ndarray(format="rgb24")[0, 0].tolist() == pytest.approx([0, 255, 0], abs=3)
