"""Loader workers ignore SIGTERM, so one that is left over would hang the interpreter's exit."""

import gc
import multiprocessing
import time

import pytest
import torch

from tacitflow.datasets.loading.workers import loaded
from tacitflow.utils.errors import TrainingStopped
from tacitflow.utils.ranks import Ranks
from tests.support import config_of


class Failing(list):
    def __getitem__(self, index):
        if isinstance(item := super().__getitem__(index), Exception):
            raise item
        return time.sleep(600) if item == "stuck" else item


@pytest.fixture
def workers():
    """The processes that the test has started and that still live. No collection of cycles helps to end them."""
    before = set(multiprocessing.active_children())
    gc.disable()
    yield lambda: set(multiprocessing.active_children()) - before
    gc.enable()
    gc.collect()


def test_closing_a_loader_ends_its_workers(workers):
    items = loaded(list(range(9)), 1, batch_size=None)
    assert (next(items), len(workers())) == (0, 1)
    items.close()
    assert not workers()


def test_closing_a_loader_ends_a_worker_that_is_stuck_in_a_read(workers, monkeypatch):
    monkeypatch.setattr("torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL", 0.1)  # how long torch waits for it
    items = loaded(Failing([0, "stuck"]), 1, batch_size=None)
    next(items)
    time.sleep(0.2)
    (worker,) = workers()
    items.close()
    survived = worker.is_alive()
    worker.kill()
    assert not survived


@pytest.mark.parametrize("error", [TrainingStopped("The store is down."), KeyError("a bug")])
def test_workers_end_while_their_error_is_still_held(workers, error):
    with pytest.raises(type(error)) as held:
        list(loaded(Failing([0, error, 2, 3, 4]), 1, batch_size=None))
    assert not workers()
    assert error.args[0] in str(held.value)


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
