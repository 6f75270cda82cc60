"""Training on all of long footage."""

import os
import pickle
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from tacitflow import storage
from tacitflow.config.stages import plan_phases
from tacitflow.datasets.loading.batches import Draws
from tacitflow.datasets.sets import get_dataset
from tacitflow.datasets.sources.footage import footage_data
from tacitflow.footage.readers import video_listed
from tacitflow.utils.errors import InputError
from tests.clips import panning, write_frames, write_mp4, write_video
from tests.footage.test_stores import traffic  # noqa: F401 (a fixture)
from tests.support import ALONE, TINY_CONFIG, assert_identical, config_of, options

PLAIN = 'data.data_aug={"hflip": false, "swap": false}'


def numbered(frames, clip):
    """The corner of each frame holds its clip and its number."""
    frames[:, 0, 0, 0], frames[:, 0, 0, 1] = clip, np.arange(len(frames))
    return frames


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Clip 0 has a cut after frame 39, and in clip 1 frame 51 repeats frame 50."""
    folder, size = tmp_path_factory.mktemp("videos"), (32, 48)
    shots = np.concatenate([panning(40, size, (1, 0), seed=9), panning(50, size, (1, 0))])
    write_video(folder / "0.mkv", numbered(shots, 0))
    write_video(folder / "1.mkv", numbered(panning(90, size, (0, 1), 1), 1)[[*range(51), *range(50, 90)]], rate=25)
    write_frames(folder / "2", numbered(panning(60, size, (1, 1), 2), 2))
    return folder


def settings_for(footage):
    return "data.type=footage", f'data.footage=["{footage}"]', "train.stage1=null"


def draws_of(footage, *settings):
    footage_data.cache_clear()
    config = config_of(TINY_CONFIG, *settings_for(footage), PLAIN, *settings)
    data = get_dataset(config.data)
    return Draws(data.train[0].pairs, plan_phases(config)[0], config.data.train_shape or (32, 48)), data


def drawn(batches):
    """The clip and both frames' numbers of each sample."""
    marks = torch.cat([torch.cat([each.first[:, :2, 0, 0], each.second[:, 1:2, 0, 0]], dim=1) for each in batches])
    return list(map(tuple, (255 * marks).round().int().tolist()))


def test_every_pair_is_drawn_but_for_cuts_repeats_and_those_held_back(videos):
    draws, data = draws_of(videos)
    batches = list(draws.batches(range(128), ALONE))
    held = {
        (round(255 * frame[0, 0, 0]), round(255 * frame[0, 0, 1]))
        for p in data.validation[0].pairs
        for frame in p.frames()
    }
    everything = {(clip, at, at + 1) for clip, count in enumerate((90, 90, 60)) for at in range(count - 1)}
    usable = {each for each in everything - {(0, 39, 40)} if not held & {each[:2], each[::2]}}
    assert (len(data.train[0].pairs), len(held)) == (238, 16)
    assert set(drawn(batches)) == usable
    assert {why for batch in batches for why in batch.skipped} == {"cut", "repeat"}


def test_samples_depend_on_seed_step_and_slot_alone(videos):
    whole = drawn(draws_of(videos)[0].batches(range(12), ALONE))
    assert drawn(draws_of(videos)[0].batches(range(5, 12), ALONE)) == whole[20:]
    assert drawn(draws_of(videos)[0].batches(range(12), replace(ALONE, rank=1, count=2))) == whole[1::2]
    assert drawn(draws_of(videos, "train.workers=2")[0].batches(range(12), ALONE)) == whole
    assert drawn(draws_of(videos, "seed=1")[0].batches(range(12), ALONE)) != whole


@pytest.mark.parametrize("most", ["null", "500"])
def test_a_stride_may_be_a_range(videos, most):
    draws, _ = draws_of(videos, "data.stride=[2, 4]", f"data.max_pairs={most}", "train.batch_size=8")
    pairs = [pair for pair in drawn(draws.batches(range(8), ALONE)) if pair[0] != 1]
    assert {second - first for _, first, second in pairs} == {2, 3, 4}
    assert not [first for clip, first, second in pairs if clip == 0 and first < 40 <= second]


@pytest.mark.parametrize("stride", ["[3, 2]", "0", "[1]", "true"])
def test_a_wrong_stride_is_refused(videos, stride):
    with pytest.raises(InputError, match=r"data\.stride: it should be a whole number"):
        draws_of(videos, f"data.stride={stride}")


def test_a_stretch_is_decoded_once_for_its_samples_and_never_pickled(videos, monkeypatch):
    draws, _ = draws_of(videos / "*.mkv", "data.stride=[1, 2]")
    reads, read = [], video_listed.ListedVideo.read
    monkeypatch.setattr(video_listed.ListedVideo, "read", lambda *both: reads.append(1) or read(*both))
    assert len(drawn(draws.batches(range(32), ALONE))) == 128
    assert len(reads) <= 28
    assert len(pickle.dumps(draws)) < 10_000


def test_clips_may_differ_and_the_index_is_kept(tmp_path, monkeypatch):
    write_mp4(tmp_path / "a.mp4", panning(120, (32, 64), (1, 0)), rate=30)
    write_video(tmp_path / "b.webm", panning(100, (48, 32), (0, 1)), "libvpx", "yuv420p", rate=24)
    write_mp4(tmp_path / "c.h264", panning(20, (32, 32), (1, 1)))
    (tmp_path / "d.mp4").write_bytes((tmp_path / "a.mp4").read_bytes()[:500])
    opened, length = [], video_listed.listed_length
    monkeypatch.setattr(video_listed, "listed_length", lambda url, size: opened.append(url[-5:]) or length(url, size))
    draws, data = draws_of(tmp_path, "data.train_shape=[24, 40]")
    assert (len(opened), len(data.train[0].pairs), data.train[0].note) == (4, 237, "unreadable files left out: 1")
    assert all(batch.first.shape == (4, 3, 24, 40) for batch in draws.batches(range(4), ALONE))
    opened.clear()
    write_mp4(tmp_path / "a.mp4", panning(130, (32, 64), (1, 0)), rate=30)
    assert len(draws_of(tmp_path)[1].train[0].pairs) == 247
    assert sorted(opened) == ["a.mp4", "d.mp4"]


def test_damage_is_counted_and_another_pair_drawn(tmp_path):
    path = write_mp4(tmp_path / "a.mp4", panning(240, (32, 48), (1, 0)), g="10", movflags="faststart")
    os.truncate(path, path.stat().st_size * 3 // 4)
    batches = list(draws_of(path)[0].batches(range(8), ALONE))
    assert all(batch.first.isfinite().all() for batch in batches)
    assert any("a.mp4 is cut off or damaged" in why for batch in batches for why in batch.skipped)


def test_long_footage_in_which_nothing_moves_is_refused(tmp_path):
    with pytest.raises(InputError, match="nothing moves"):
        draws_of(write_video(tmp_path / "a.mkv", [panning(1, (32, 32))[0]] * 210))


def test_a_store_sends_only_the_ranges_that_are_drawn(tmp_path, bucket, traffic):  # noqa: F811
    noise = np.random.default_rng(0).integers(0, 256, (96, 2000, 3), np.uint8)
    path = write_video(tmp_path / "a.mkv", [noise[:, at : at + 128] for at in range(600)], g="1")
    storage.write(f"{bucket}/videos/a.mkv", path.read_bytes())
    batches = []
    for footage in (path, f"{bucket}/videos"):
        sets = "data.type=sets", f'data.train=[{{"sets": ["{footage}"]}}]'
        traffic.sent = 0
        draws, _ = draws_of(footage, *sets, "data.train_shape=[32, 48]", "train.batch_size=1")
        batches.append(next(draws.batches(range(1), ALONE)).first)
    assert_identical(*batches)
    assert traffic.sent < 0.15 * path.stat().st_size


def test_weights_give_each_set_its_share_of_the_samples(videos):
    sets = f'[{{"set": "{videos}", "weight": 3}}, "scenes"]'
    draws, data = draws_of(videos, "data.type=sets", f'data.train=[{{"sets": {sets}}}]', "train.batch_size=6")
    kinds = Counter(type(draws.pairs[draws.index(position)]).__name__ for position in range(6 * 64))
    assert kinds["Scene"] / kinds.total() == pytest.approx(0.25, abs=0.03)
    assert "scenes 7 for 25% of the samples" in data.train[0].note


def test_a_run_logs_what_it_passed_over(tiny, videos):
    settings = *settings_for(videos), "train.batch_size=32", "train.epoch_num=1", "train.epoch_size=4", "seed=2"
    result = tiny(*options(*settings))
    skipped = [why for batch in draws_of(videos, *settings)[0].batches(range(4), ALONE) for why in batch.skipped]
    assert "Paired neighbouring frames: 238 pairs in 3 clips." in result.err
    assert skipped
    assert f"{skipped.count('cut')} cuts and {skipped.count('repeat')} repeated frames" in result.out
    assert "unreadable" not in result.err
