from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from tacitflow.config.stages import plan_phases
from tacitflow.datasets.loading.batches import Draws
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
