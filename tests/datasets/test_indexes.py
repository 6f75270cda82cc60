import shutil
from pathlib import Path

import pytest

from tacitflow.config.checking import check_section
from tacitflow.datasets.overlap import shared_frames
from tacitflow.datasets.pairs import FilePair
from tacitflow.datasets.sets import PairSet, get_dataset
from tacitflow.datasets.sources.catalog import find_sets
from tacitflow.datasets.sources.numbered import clip_pairs
from tacitflow.utils.errors import InputError
from tests.support import write_drive, write_frame


def index(root, name, **keys):
    """The training pairs and the validation set of one named set."""
    section = {"type": "sets", "root": str(root), "train": [{"sets": [name]}], "validation": [name], **keys}
    data = get_dataset(check_section("data", section, "test"))
    return list(data.train[0].pairs), data.validation[0]


def names(pairs):
    return [(Path(pair.first).stem, Path(pair.second).stem) for pair in pairs]


def touch(folder, *files):
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).touch()


def test_the_real_samples_are_found_by_layout(real_data):
    found = {each.name: len(each.pairs) for each in find_sets(str(real_data))}
    assert found == {"kitti2015": 3, "kitti2012": 5, "sintel_clean": 3, "sintel_final": 6, "middlebury": 4, "chairs": 2}
    assert len(index(real_data, "kitti_raw")[0]) == 9
    assert len(index(real_data, "kitti_multiview")[0]) == (8 + 7) + (7 + 7)
    assert len(index(real_data, "sintel_clean")[0]) == 3 + 7 + 3


@pytest.mark.parametrize("root", ["", "sets", "sets/KITTI-2015", "sets/KITTI-2015/training/"])
def test_a_root_may_be_above_the_set_or_its_training_folder(tmp_path, root):
    frames = ["training/image_2/000000_10.png", "training/image_2/000000_11.png"]
    touch(tmp_path / "sets/KITTI-2015", *frames)
    touch(tmp_path / "full_seg/KITTI-2015", *frames)
    assert len(index(f"{tmp_path}/{root}", "kitti2015", root_kitti15="YOUR_DIR/KITTI-2015/")[0]) == 1


def test_a_root_in_the_config_is_used_as_it_is(tmp_path):
    write_drive(tmp_path / "found", 3)
    write_drive(tmp_path / "given", 5)
    assert len(index(tmp_path, "kitti_raw")[0]) == 2 + 4
    assert len(index(tmp_path, "kitti_raw", root_raw=str(tmp_path / "given"))[0]) == 4


@pytest.mark.parametrize(("drives", "used"), [("no_leak", {2, 3}), ("customary", {2}), ("all", {2, 3, 13})])
def test_leaking_drives_are_left_out_and_both_cameras_used(tmp_path, drives, used):
    for drive in (2, 3, 13):
        for camera in ("image_00", "image_02", "image_03"):
            write_drive(tmp_path, 2, drive, camera=camera)
    pairs, _ = index(tmp_path, "kitti_raw", raw_drives=drives)
    found = sorted((int(Path(pair.first).parts[-4][-9:-5]), Path(pair.first).parts[-3]) for pair in pairs)
    assert found == [(drive, camera) for drive in sorted(used) for camera in ("image_02", "image_03")]


def test_multiview_leaves_out_the_scored_frames_and_never_joins_two_scenes(tmp_path):
    touch(tmp_path / "2012/training/image_3", *(f"000000_{n:02d}.png" for n in range(7, 15)), "000001_15.png")
    touch(tmp_path / "2012/training/colored_0", "000000_10.png", "000000_11.png")
    assert names(index(tmp_path, "kitti_multiview")[0]) == [("000000_07", "000000_08"), ("000000_13", "000000_14")]
    assert (len(index(tmp_path, "kitti2012")[0]), len(index(tmp_path, "kitti2015")[0])) == (1, 0)


def test_numbered_frames_skip_strays_gaps_and_other_clips(tmp_path):
    strays = ("Thumbs.db", ".DS_Store", "._f1.png", "f3.txt")
    touch(tmp_path / "Sintel-raw/shot1", "f1.png", "f2.PNG", "f9.png", "F10.JPG", *strays)
    touch(tmp_path / "Sintel-raw/shot2", "f11.png", "f12.png")
    assert names(index(tmp_path, "sintel_raw")[0]) == [("f1", "f2"), ("f9", "F10"), ("f11", "f12")]


def test_sintel_subsplits(tmp_path):
    touch(tmp_path / "training/clean", *(f"alley_{n}/frame_000{m}.png" for n in (1, 2) for m in (1, 2)))
    train, validation = index(tmp_path, "sintel_clean", train_subsplit="train", val_subsplit="val")
    assert [Path(pair.first).parent.name for pair in (*train, *validation.pairs)] == ["alley_1", "alley_2"]
    assert not validation.labelled


@pytest.mark.parametrize("split", [b"1\n2\n1\n", b"\xef\xbb\xbf1\r\n2\r\n1"])
def test_chairs_follows_its_split_file(tmp_path, split):
    touch(tmp_path / "release/data", *(f"0000{n}_img{m}.ppm" for n in (1, 2, 3) for m in (1, 2)))
    (tmp_path / "release/FlyingChairs_train_val.txt").write_bytes(split)
    train, validation = index(tmp_path, "chairs")
    assert [Path(pair.first).name[:5] for pair in (*train, *validation.pairs)] == ["00001", "00003", "00002"]
    (tmp_path / "release/FlyingChairs_train_val.txt").write_text("1\n2\n")
    with pytest.raises(InputError, match="each of the 3 pairs"):
        index(tmp_path, "chairs")


def test_shared_frames_are_counted_by_name_and_as_copies(tmp_path):
    trained = [write_frame(tmp_path / f"train/{n}.ppm") for n in range(3)]
    other = write_frame(tmp_path / "val/other.ppm")
    copy = shutil.copy(trained[2], tmp_path / "val/copy.ppm")
    (tmp_path / "val/near.ppm").write_bytes(trained[1].read_bytes()[:-3] + b"abc")
    held = [FilePair(str(trained[0]), str(other)), FilePair(str(copy), str(tmp_path / "val/near.ppm"))]
    assert shared_frames([PairSet("train", clip_pairs(str(tmp_path / "train")))], PairSet("val", held)) == (2, 4)
