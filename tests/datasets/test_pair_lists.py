"""Lists of labelled pairs, and the other things that may stand for a set."""

import json

import numpy as np
import pytest
import tifffile

from tacitflow import plugins, storage
from tacitflow.datasets.pairs import count_truths
from tacitflow.datasets.sets import get_dataset
from tacitflow.datasets.sources.pair_lists import check_flow_sizes, read_pair_list
from tacitflow.footage.planes import Planes
from tacitflow.formats.flow_files import write_flow
from tacitflow.utils.errors import InputError
from tests.clips import panning, write_frames, write_mp4
from tests.support import PLUGIN, TINY_CONFIG, config_of, options, validation_lines

SIZE = (32, 48)


def write_labelled(folder, count=4, size=SIZE, kinds=("flo", "png", "pfm", "npy")):
    """Frames that move by (2, 1), their flow in each format in turn, and the list."""
    write_frames(folder / "frames", panning(count + 1, size))
    rows = [f"frames/f{n}.png,frames/f{n + 1}.png,flow/{n}.{kinds[n % len(kinds)]}" for n in range(count)]
    for row in rows:
        write_flow(str(folder / row.rpartition(",")[2]), np.broadcast_to(np.float32([2, 1]), (*size, 2)))
    (folder / "pairs.csv").write_text("\n".join(["first,second,flow", *rows, ""]))
    return folder / "pairs.csv"


def data_of(*settings):
    return get_dataset(config_of(TINY_CONFIG, *settings).data)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n").replace(",", ";").replace("/", "\\"),
        lambda text: "My pairs\n\n" + text.replace(",", " , ").replace("first", "First") + ",,\n",
    ],
    ids=["clean", "from Excel", "typed"],
)
def test_a_list_gives_its_pairs_and_their_flow_in_any_format(tmp_path, saved):
    path = write_labelled(tmp_path)
    path.write_bytes(saved(path.read_text() + f"frames/f0.png,{tmp_path}/frames/f2.png,\n").encode())
    pairs = read_pair_list(str(path), Planes())
    check_flow_sizes(pairs.pairs)
    assert [pair.truth() and pair.truth().flow[3, 3].tolist() for pair in pairs.pairs] == [[2, 1]] * 4 + [None]
    np.testing.assert_allclose(pairs.pairs[4].frames(), panning(5, SIZE)[[0, 2]] / 255, atol=1e-6)
    assert (pairs.labelled, len(pairs.scored().pairs), pairs.scored().labelled) == (False, 4, True)


def test_paths_are_relative_to_a_list_on_a_store(tmp_path):
    folder = f"memory://{tmp_path.name}"
    for path in filter(lambda path: path.is_file(), write_labelled(tmp_path).parent.rglob("*")):
        storage.write(f"{folder}/{path.relative_to(tmp_path)}", path.read_bytes())
    rows = f"flow,second,first,note\n../flow/0.flo,../frames/f1.png,{folder}/frames/f0.png,x\n"
    storage.write(f"{folder}/lists/a.csv", rows.encode())
    (pair,) = read_pair_list(f"{folder}/lists/a.csv", Planes()).pairs
    assert (pair.first, pair.second, pair.truth().flow[0, 0, 0]) == (*(f"{folder}/frames/f{n}.png" for n in (0, 1)), 2)


def test_dim_frames_are_scaled_as_footage_is(tmp_path):
    for number, frame in enumerate(panning(2)[..., 0]):
        tifffile.imwrite(tmp_path / f"{number}.tif", 4 * frame.astype(np.uint16))
    (tmp_path / "a.csv").write_text("first,second,flow\n0.tif,1.tif,\n")
    assert np.max(read_pair_list(str(tmp_path / "a.csv"), Planes()).pairs[0].frames()) == pytest.approx(1)


@pytest.mark.parametrize("use", ["train", "validation", "evaluate"])
def test_faults_of_a_list_are_named_before_any_work(tiny, command, tmp_path, use):
    path = write_labelled(tmp_path / "labelled")
    run = {
        "train": lambda: tiny(*options(f'data.train=[{{"sets": ["{path}"]}}]', "methods.supervised={}")),
        "validation": lambda: tiny(*options(f'data.validation=["{path}"]')),
        "evaluate": lambda: command("evaluate", path),
    }[use]
    for name in ("3.npy", "1.png", "0.flo"):
        write_flow(str(path.parent / "flow" / name), np.zeros((16, 48, 2)))
        assert f"flow/{name} is 16 x 48, but its frame" in run().refusal()
    (path.parent / "frames/f3.png").unlink()
    assert f"Line 4 of {path} names {path.parent}/frames/f3.png, which does not exist." in run().refusal()
    path.write_text("a,b,c\n")
    assert "first, second and flow" in run().refusal()
    assert not (tmp_path / "results").exists()


class OwnConfig(plugins.DataConfig):
    clip: str = "clip.mp4"


@plugins.register_dataset("own_clip", OwnConfig)
def own_clip(config):
    return plugins.Data([plugins.footage_set(config.clip, stride=2)])


def test_footage_lists_and_plug_ins_stand_wherever_a_name_may(tiny, command, tmp_path, monkeypatch):
    write_labelled(tmp_path / "labelled")
    write_mp4(tmp_path / "clip.mp4", panning(6, SIZE, seed=1))
    write_mp4(tmp_path / "other.mp4", panning(4, SIZE, seed=2))
    entries = ["clip.mp4", "labelled/pairs.csv", {"set": "own_clip", "keys": {"clip": str(tmp_path / "other.mp4")}}]
    train = [*entries, {"set": "scenes", "weight": 2}, {"set": "other.mp4", "keys": {"stride": 3}}]
    result = tiny(*options(f"data.train={json.dumps([{'sets': train}])}", f"data.validation={json.dumps(entries)}"))
    assert "clip+pairs+own_clip+scenes+other: 19 pairs" in result.out
    assert {"val/clip/misfit", "val/pairs/epe", "val/footage/misfit"} <= set(validation_lines(result.folder)[12])
    scored = command("evaluate", "labelled/pairs.csv", "own_clip", "other.mp4", "--json", "-m", result.folder, *PLUGIN)
    scores = json.loads(scored.out)
    assert {name: each["pairs"] for name, each in scores.items()} == {"pairs": 4, "footage": 4, "frames": 3}
    assert scores["pairs"]["epe_zero"] == pytest.approx(5**0.5)
    monkeypatch.chdir("labelled")
    assert command("--resume", result.folder, "--set", "train.epoch_num=5", *PLUGIN).code == 0


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ('"kiti2015"', "did you mean 'kitti2015'"),
        ('{"set": "scenes", "wieght": 2}', "wieght: there is no such key"),
        ('{"set": "scenes", "weight": 0}', "greater than 0"),
        ('{"set": "scenes", "keys": {"train_shape": [32, 32]}}', "the same for all sets"),
        ('{"set": "scenes", "labelled": 0.5}', "for sets of files"),
        ("3", "the name of a set, a path, or an object"),
    ],
)
def test_a_wrong_entry_is_refused(entry, complaint):
    with pytest.raises(InputError, match=complaint):
        data_of(f'data.train=[{{"sets": [{entry}]}}]')


def test_a_share_of_the_pairs_keeps_its_labels(tmp_path):
    entry = {"set": str(write_labelled(tmp_path, 8)), "labelled": 0.25}
    (train,) = data_of(f"data.train={json.dumps([{'sets': [entry]}])}").train
    assert (len(train.pairs), count_truths(train.pairs)) == (8, 2)


def test_plug_ins_get_the_readers(tmp_path):
    (clip,) = plugins.open_footage(write_labelled(tmp_path).parent / "frames")
    assert (len(clip), next(clip.scaled([1])).shape) == (5, (*SIZE, 3))
    assert plugins.read_flow(str(tmp_path / "flow/1.png"))[0, 0].tolist() == [2, 1]
