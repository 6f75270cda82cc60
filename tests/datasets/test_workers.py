"""Loader workers: they inherit no threads, their end is noticed, and none is left over."""

import gc
import multiprocessing
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch

from tacitflow.datasets.loading.workers import load_ahead, while_waiting
from tacitflow.utils.errors import InputError, TrainingStopped
from tacitflow.utils.ranks import Ranks
from tests.clips import panning, write_frames, write_mp4, write_video
from tests.support import assert_identical, checkpoint, config_of, options


class Awkward(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def read(item):
    if isinstance(item, Exception):
        raise item
    if item == "awkward":
        raise Awkward("one", "two")
    if item == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    return time.sleep(600) if item == "stuck" else item


@pytest.fixture
def workers():
    """The processes that the test has started and that still live. No collection of cycles helps to end them."""
    before = set(multiprocessing.active_children())
    gc.disable()
    yield lambda: set(multiprocessing.active_children()) - before
    gc.enable()
    gc.collect()


@pytest.mark.parametrize("second", [1, "stuck"])
def test_closing_a_loader_ends_its_workers(workers, second):
    items = load_ahead(read, [0, second, 2, 3, 4], 1)
    assert (next(items), len(workers())) == (0, 1)
    items.close()
    assert not workers()


@pytest.mark.parametrize(
    ("item", "kind", "words"),
    [
        (TrainingStopped("The store is down."), TrainingStopped, "The store is down."),
        (KeyError("a bug"), KeyError, "a bug"),
        ("awkward", RuntimeError, "Awkward: one and two"),
        ("killed", TrainingStopped, "A loader worker was killed by signal 9"),
    ],
)
def test_workers_end_while_their_error_is_still_held(workers, item, kind, words):
    with pytest.raises(kind) as held:
        list(load_ahead(read, [0, item, 2, 3, 4], 1))
    assert not workers()
    assert words in str(held.value)


@pytest.mark.parametrize("count", [0, 1])
def test_a_wait_can_be_given_up(workers, count):
    def check(seconds):
        raise TimeoutError

    with while_waiting(check), pytest.raises(TimeoutError):
        list(load_ahead(read, ["stuck"], count))
    assert not workers()


def test_what_cannot_reach_a_worker_is_refused():
    with pytest.raises(InputError, match="Cannot send the data to another process"):
        next(load_ahead(lambda item: item, [0], 1))


OWN_VIDEO = """
import av, functools
from tacitflow import plugins

@functools.cache
def converter():
    return av.video.reformatter.VideoReformatter()

class Pair:
    def frames(self):
        with av.open("a.mp4") as video:
            pictures = [converter().reformat(each, format="rgb24").to_ndarray() for each in video.decode(video=0)]
        return tuple(each.astype("float32") / 255 for each in pictures[:2])

    def truth(self):
        return None

plugins.register_dataset("own_video")(lambda config: plugins.Data([plugins.PairSet("own", [Pair()])]))
"""


@pytest.mark.parametrize("kind", ["footage", "own_video"])
def test_workers_read_every_kind_of_footage_after_the_rank_has(tiny, kind):
    """FFmpeg's threads, which the checks before the run have started, would be missing in a forked worker."""
    frames = [panning(3, (128, 160), seed=seed) for seed in range(5)]
    write_mp4(Path("a.mp4"), frames[0])
    write_video(Path("b.mkv"), frames[1])
    write_frames(Path("c"), frames[2])
    tifffile.imwrite("d.tif", frames[3][..., 0], photometric="minisblack", compression="zlib")
    np.save("e.npy", frames[4][..., 0])
    Path("own_video.py").write_text(OWN_VIDEO)
    data = (f'data={{"type": "{kind}", "train_shape": [32, 48]}}', "train.epoch_num=1", "train.batch_size=8")
    more = ("--plugin", "own_video") if kind == "own_video" else options(FOOTAGE)
    inside, outside = (tiny(*options(*data, f"train.workers={count}"), *more).folder for count in (0, 2))
    assert_identical(checkpoint(outside, 3), checkpoint(inside, 3))


FOOTAGE = 'data.footage=["a.mp4", "b.mkv", "c", "d.tif", "e.npy"]'


@pytest.mark.parametrize(
    ("recipe", "settings", "device", "expected"),
    [
        ("base_kitti", (), "cuda", 8),
        ("base_kitti", ("train.workers=8",), "cuda", 2),
        ("base_kitti", ("train.gpu_workers=99",), "cuda", 16),
        ("fit", ('data.footage=["clip"]',), "cuda", 4),
        ("fit", ('data.footage=["clip"]',), "cpu", 0),
    ],
)
def test_each_of_four_ranks_has_its_own_workers_unless_a_total_is_set(monkeypatch, recipe, settings, device, expected):
    monkeypatch.setattr("tacitflow.utils.ranks.usable_cores", lambda: 64)
    assert config_of(recipe, *settings).train.workers_of(Ranks(torch.device(device), 0, 4, 4)) == expected
