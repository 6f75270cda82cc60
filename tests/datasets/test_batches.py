from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from tacitflow.config.stages import plan_phases
from tacitflow.datasets.loading.batches import Draws
from tacitflow.datasets.pairs import Truth
from tacitflow.utils.errors import InputError
from tests.support import ALONE, TINY_CONFIG, assert_identical, config_of

CROP = 'data.data_aug={"crop": true, "para_crop": [16, 16]}'


@dataclass(frozen=True)
class Marked:
    """Frames whose channels hold the pair's number, each pixel's place, and which frame it is."""

    number: int

    def frames(self):
        if self.number < 0:
            raise InputError("broken")
        places = np.arange(32 * 48, dtype=np.float32).reshape(32, 48)
        return tuple(np.dstack([places * 0 + self.number, places, places * 0 + which]) for which in (0, 1))

    def truth(self):
        raise AssertionError("training asked for ground truth")


def draw(numbers, *settings, steps=range(6), ranks=ALONE):
    phase = plan_phases(config_of(TINY_CONFIG, CROP, *settings))[0]
    return list(Draws([Marked(number) for number in numbers], phase, (16, 16)).batches(steps, ranks))


def frames(batches):
    return torch.stack([batch.first for batch in batches])


@pytest.mark.parametrize("count", [3, 8])
def test_each_lap_holds_every_pair_once_in_a_new_order(count):
    laps = frames(draw(range(count)))[:, :, 0, 0, 0].view(-1, count)
    assert_identical(laps.sort().values, torch.arange(float(count)).expand_as(laps))
    assert len(laps.unique(dim=0)) > 1


def test_samples_depend_on_seed_step_and_slot_alone():
    whole = frames(draw(range(5)))
    assert_identical(frames(draw(range(5), "train.workers=2")), whole)
    assert_identical(frames(draw(range(5), steps=range(3, 6))), whole[3:])
    for rank in (0, 1):
        share = draw(range(5), ranks=replace(ALONE, rank=rank, count=2))
        assert_identical(frames(share), whole[:, rank::2])
        assert [rng.random() for rng in share[1].rngs("x")] == [rng.random() for rng in draw([0])[1].rngs("x")][rank::2]
    assert not torch.equal(frames(draw(range(5), "seed=1")), whole)


def test_slots_get_different_augmentations_and_both_frames_the_same():
    batches = draw([0], "train.workers=2")
    first, second = (torch.cat([getattr(batch, which) for batch in batches]) for which in ("first", "second"))
    assert_identical(first[:, 1], second[:, 1])
    assert_identical(first[:, 2], 1 - second[:, 2])
    assert len(first[:, 1, 0, 0].unique()) > 20
    assert (first[:, 1, 0, 1] - first[:, 1, 0, 0]).unique().tolist() == [-1, 1]
    assert first[:, 2].unique().tolist() == [0, 1]


def test_an_unreadable_pair_is_replaced_and_reported():
    batches = draw([0, -1, 2, 3])
    assert frames(batches)[:, :, 0].min() == 0
    assert all("broken" in batch.skipped for batch in batches)


@dataclass(frozen=True)
class Ramps:
    """Frame 1's channels hold x and y, and the scene moves by (3, -2). The truth is known at a third of the pixels."""

    labelled: bool

    def frames(self):
        y, x = np.indices((32, 48), np.float32)
        return np.dstack([x, y, 0 * x]), np.dstack([x - 3, y + 2, 0 * x + 1])

    def truth(self):
        known = np.indices((32, 48)).sum(axis=0) % 3 == 0
        return Truth(np.where(known[..., None], np.float32([3, -2]), np.nan)) if self.labelled else None


@pytest.mark.parametrize(
    "geometry",
    ["data.train_shape=null", "data.train_shape=[20, 72]", "data.data_aug.scale=[0, 1]", "data.data_aug.shrinks=[2]"],
)
def test_sparse_truth_follows_its_frames_and_is_never_mixed(geometry):
    phase = plan_phases(config_of(TINY_CONFIG, CROP, "data.data_aug.vflip=0.5", geometry))[0]
    batches = list(Draws([Ramps(True), Ramps(False)], phase, (16, 16), needs={"truth"}).batches(range(6), ALONE))
    first, truth = frames(batches).flatten(0, 1), torch.cat([batch.truth for batch in batches])
    labelled = truth[:, 2].flatten(1).any(1)
    assert labelled.sum() == 12
    assert not truth[~labelled].any()
    assert not first[labelled, 2].any()  # never swapped
    for frame, (u, v, known) in zip(first[labelled], truth[labelled], strict=True):
        across, down = (frame[0, 8, 12] - frame[0, 8, 4]) / 8, (frame[1, 12, 8] - frame[1, 4, 8]) / 8
        assert known.unique().tolist() == [0, 1]
        assert (u[known > 0] * across).unique().tolist() == pytest.approx([3], abs=1e-3)
        assert (v[known > 0] * down).unique().tolist() == pytest.approx([-2], abs=1e-3)
