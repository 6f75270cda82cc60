"""The pixel sizes and times that TIFF files state, and the maps that GeoTIFF files lie on."""

import numpy as np
import pytest
import tifffile

from tacitflow.formats.flow_files import read_flow
from tests.clips import clips_of, panning

GREY = panning(2, (32, 32), (0, 0))[..., 0]


@pytest.mark.parametrize(
    ("resolution", "unit", "scale"),
    [
        (20_000, "CENTIMETER", ((5e-5, 5e-5), "cm")),
        (2, "MICROMETER", ((0.5, 0.5), "um")),
        (1000, "INCH", ((0.001, 0.001), "inch")),
        *((dots, "INCH", (None, "px")) for dots in (1, 72, 300)),
        (28.35, "CENTIMETER", (None, "px")),
        (4, "NONE", (None, "px")),
    ],
)
def test_a_resolution_is_a_scale_unless_it_is_for_print(tmp_path, resolution, unit, scale):
    tifffile.imwrite(tmp_path / "a.tif", GREY, resolution=(resolution,) * 2, resolutionunit=unit)
    assert clips_of(tmp_path / "a.tif")[0].calibration[:2] == scale


@pytest.mark.parametrize(("length", "time", "seconds"), [("dm", "ps", 2e-12), ("Mm", "ks", 2e3), ("mm", "Ms", 2e6)])
def test_ome_units_keep_their_prefixes(tmp_path, length, time, seconds):
    sizes = {f"PhysicalSize{axis}{end}": value for axis in "XY" for end, value in (("", 3), ("Unit", length))}
    described = {"axes": "TYX", "TimeIncrement": 2, "TimeIncrementUnit": time, **sizes}
    tifffile.imwrite(tmp_path / "a.ome.tif", GREY, metadata=described)
    assert clips_of(tmp_path / "a.ome.tif")[0].calibration[:3] == ((3, 3), length, seconds)


@pytest.mark.parametrize("inputs", ["a.tif b.tif", "a.tif --pair-with b.tif", "a.tif b.tif --join"])
def test_maps_on_different_grids_are_refused(command, inputs):
    def write(name, tiepoint):
        tags = [(33550, "d", 3, (30, 30, 0)), (33922, "d", 6, tiepoint)]
        tifffile.imwrite(name, GREY[0], extratags=tags)

    write("a.tif", (0, 0, 0, 500_000, 4_000_000, 0))
    write("b.tif", (0, 0, 0, 500_090, 4_000_000, 0))
    line = command("predict", *inputs.split(), "-o", "out.flo").refusal()
    assert ("500000, 4000000" in line, "500090, 4000000" in line) == (True, True)
    write("b.tif", (3, 1, 0, 500_090, 3_999_970, 0))  # the same grid, by another of its pixels
    assert np.abs(read_flow(str(command("predict", *inputs.split(), "-o", "out.flo").folder))).mean() < 0.05
