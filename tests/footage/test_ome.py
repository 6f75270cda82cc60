from pathlib import Path

import numpy as np
import pytest
import tifffile

from tacitflow import storage
from tacitflow.footage.clip import Calibration
from tacitflow.utils.errors import InputError
from tests.clips import all_frames, clips_of

TC = np.random.default_rng(0).integers(0, 4096, (4, 2, 20, 24), np.uint16)
SPLITS = {  # the planes of each file, as (T, C)
    "time": [[(t, 0), (t, 1)] for t in range(4)],
    "channel": [[(t, c) for t in range(4)] for c in range(2)],
    "plane": [[(t, c)] for t in range(4) for c in range(2)],
    "chunks": [[(0, 0), (0, 1), (1, 0)], [(1, 1), (2, 0), (2, 1), (3, 0), (3, 1)]],
}


def document(body, number=99):
    space = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    return f'<?xml version="1.0" encoding="UTF-8"?><OME xmlns="{space}" UUID="urn:uuid:{number}">{body}</OME>'


def image(split, name="set_{}.ome.tif", steps=4):
    data = "".join(
        f'<TiffData FirstT="{t}" FirstC="{c}" IFD="{page}" PlaneCount="1">'
        f'<UUID FileName="{name.format(number)}">urn:uuid:{number}</UUID></TiffData>'
        for number, planes in enumerate(split)
        for page, (t, c) in enumerate(planes)
    )
    sizes = f'SizeT="{steps}" SizeC="2" SizeZ="1" SizeY="20" SizeX="24"'
    return f'<Image ID="Image:0"><Pixels DimensionOrder="XYCZT" Type="uint16" {sizes}>{data}</Pixels></Image>'


def write_set(folder, split, body=None, described_in=None, name="set_{}.ome.tif", values=TC):
    body = body or image(split, name)
    if described_in and described_in.endswith(".ome"):
        (folder / described_in).write_text(document(body))
    for number, planes in enumerate(split):
        points = described_in not in (None, name.format(number))
        xml = document(f'<BinaryOnly MetadataFile="{described_in}" UUID="urn:uuid:99"/>' if points else body, number)
        pixels = np.stack([values[plane] for plane in planes])
        tifffile.imwrite(folder / name.format(number), pixels, description=xml, metadata=None, photometric="minisblack")


@pytest.mark.parametrize("described_in", [None, "set.companion.ome", "set_0.ome.tif"])
@pytest.mark.parametrize("split", SPLITS)
def test_a_set_is_one_recording_however_it_is_named(tmp_path, split, described_in):
    write_set(tmp_path, SPLITS[split], described_in=described_in)
    files = sorted(tmp_path.iterdir())
    for inputs in ([tmp_path], [tmp_path / "*.tif"], files[:1], files[-1:], files[-2:], files):
        (clip,) = clips_of(*inputs, channel=1)
        np.testing.assert_array_equal(all_frames(clip), TC[:, 1])
        assert (clip.name, sorted(map(Path, clip.files))) == ("set_0.ome", files)


def test_a_set_in_a_bucket(tmp_path, bucket):
    write_set(tmp_path, SPLITS["time"], described_in="set.companion.ome")
    for path in tmp_path.iterdir():
        storage.write(f"{bucket}/{path.name}", path.read_bytes())
    (clip,) = clips_of(bucket, channel=0)
    np.testing.assert_array_equal(all_frames(clip), TC[:, 0])


def test_positions_in_files_of_their_own(tmp_path):
    names = "pos0_{}.ome.tif", "pos1_{}.ome.tif"
    body = "".join(image(SPLITS["chunks"], name) for name in names)
    for place, name in enumerate(names):
        write_set(tmp_path, SPLITS["chunks"], body, "pos0_0.ome.tif", name, TC + place)
    for inputs in ([tmp_path], [tmp_path / "pos1_1.ome.tif", tmp_path / "pos0_0.ome.tif"]):
        clips = sorted(clips_of(*inputs, channel=0), key=lambda clip: clip.name)
        np.testing.assert_array_equal([all_frames(clip) for clip in clips], [TC[:, 0], TC[:, 0] + 1])
    assert [clip.name for clip in clips_of(tmp_path / "pos1_1.ome.tif", channel=0)] == ["pos1_0.ome"]


@pytest.mark.parametrize("missing", ["set_2.ome.tif", "set.companion.ome"])
def test_a_missing_file_is_named(tmp_path, missing):
    write_set(tmp_path, SPLITS["time"], described_in="set.companion.ome")
    (tmp_path / missing).unlink()
    with pytest.raises(InputError, match=f"whose file {missing} is missing"):
        clips_of(tmp_path, channel=0)


@pytest.mark.parametrize("way", ["../", "{}/"])
def test_names_lead_to_no_other_folder(tmp_path, way):
    write_set(tmp_path, SPLITS["channel"])
    (tmp_path / "inner").mkdir()
    body = image(SPLITS["channel"]).replace("set_1", way.format(tmp_path) + "set_1")
    write_set(tmp_path / "inner", SPLITS["channel"][:1], body)
    with pytest.raises(InputError, match="must lie in one folder"):
        clips_of(tmp_path / "inner", channel=0)


def test_a_renamed_file_is_still_itself(tmp_path):
    write_set(tmp_path, [[(t, c) for t in range(4) for c in range(2)]])
    path = (tmp_path / "set_0.ome.tif").rename(tmp_path / "mine.tif")
    np.testing.assert_array_equal(all_frames(clips_of(path, channel=1)[0]), TC[:, 1])


def test_a_recording_that_stopped_early_or_has_a_hole(tmp_path, caplog):
    write_set(tmp_path, SPLITS["time"], image(SPLITS["time"], steps=9))
    np.testing.assert_array_equal(all_frames(clips_of(tmp_path, channel=1)[0]), TC[:, 1])
    assert caplog.text.count("only the first 4 of the 9 time steps") == 1
    write_set(tmp_path, [SPLITS["time"][0], [(1, 0)], *SPLITS["time"][2:]])
    with pytest.raises(InputError, match="7 of the 8 planes"):
        clips_of(tmp_path, channel=1)


def test_images_of_one_time_step_each_are_not_dropped(tmp_path):
    with tifffile.TiffWriter(tmp_path / "cells.ome.tif", ome=True) as writer:
        for frame in TC[:, 0]:
            writer.write(frame)
    with pytest.raises(InputError, match=r"4 separate images .* add --axes TYX"):
        clips_of(tmp_path)
    np.testing.assert_array_equal(all_frames(clips_of(tmp_path, axes="TYX")[0]), TC[:, 0])


def test_an_axis_folded_into_time_is_not_paired(tmp_path):
    tifffile.imwrite(tmp_path / "cells.ome.tif", TC, metadata={"axes": "THYX"})  # H is lifetime
    with pytest.raises(InputError, match=r"4 x 2 x 20 x 24 .* --axes"):
        clips_of(tmp_path)


def test_calibration_and_the_times_of_the_chosen_planes(tmp_path):
    sizes = {"PhysicalSizeX": 0.65, "PhysicalSizeY": 500, "PhysicalSizeYUnit": "nm"}
    times = {"DeltaT": [10, 15, 110, 115, 210, 225, 410, 415], "DeltaTUnit": ["ms"] * 8}
    metadata = {"axes": "TCYX", "TimeIncrement": 200, "TimeIncrementUnit": "µs", "Plane": times} | sizes
    tifffile.imwrite(tmp_path / "cells.ome.tif", TC, metadata=metadata)
    (clip,) = clips_of(tmp_path, channel=1, z=0)
    assert clip.calibration == (pytest.approx((0.65, 0.5)), "um", pytest.approx(2e-4), None)
    assert [clip.seconds(place) for place in range(4)] == pytest.approx([0, 0.1, 0.21, 0.4])
    tifffile.imwrite(tmp_path / "cells.ome.tif", TC, metadata={"axes": "TCYX"})
    (clip,) = clips_of(tmp_path, channel=1)
    assert (clip.calibration, clip.seconds(1)) == (Calibration(), None)
