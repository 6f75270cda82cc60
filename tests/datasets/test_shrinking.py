"""Shrunk crops, and the labels that follow them."""

import cv2
import numpy as np
import pytest

from tacitflow.config.augmentation import GeometryConfig
from tacitflow.config.schema import DataConfig
from tacitflow.datasets.preparation import prepare_pair
from tacitflow.utils.errors import InputError

CROP = (24, 40)
DATA = DataConfig(type="", data_aug=GeometryConfig(crop=True, para_crop=CROP, shrinks=(1, 1.5, 3), vflip=0.5))


class Ramps:
    """Frame 2 shows each pixel's own place. Frame 1 shows the place that its flow leads to."""

    def __init__(self, size):
        self.places = np.dstack([*np.meshgrid(*map(np.arange, size[::-1])), np.zeros(size)]).astype(np.float32)
        self.flow = np.float32([2, -1]) + 0.02 * self.places[..., 1::-1]

    def frames(self):
        return self.places + np.pad(self.flow, ((0, 0), (0, 0), (0, 1))), self.places


@pytest.mark.parametrize("size", [(100, 150), (30, 200), (17, 23), (60, 32)])
def test_the_label_of_a_crop_leads_from_its_first_frame_to_its_second(size):
    pair, widths = Ramps(size), set()
    for seed in range(20):
        prepared = prepare_pair(pair, DATA, np.random.default_rng(seed), label=pair.flow)
        (first, second), label = prepared.crops, prepared.label
        assert first.shape[:2] == label.shape[:2] == CROP
        ends = label + np.dstack(np.meshgrid(*map(np.arange, CROP[::-1]))).astype(np.float32)
        errors = np.abs(cv2.remap(second, ends, None, cv2.INTER_LINEAR) - first).max(axis=-1)
        # Shrinking by 1.5 moves each pixel's centre by 1/12 px. The other pixels leave the crop, or cross a mirror.
        assert np.median(errors) < 2 / 12
        assert np.abs(prepared.carry(pair.places[..., 0], "columns") - second[..., 0]).max() <= 0.7
        widths.add(round(np.ptp(second[..., 0])))
    assert len(widths) == {(100, 150): 3, (30, 200): 3, (17, 23): 1, (60, 32): 1}[size]


def test_where_a_label_is_unknown_stays_unknown():
    pair = Ramps((72, 120))
    pair.flow[:, :60] = np.nan
    for seed in range(10):
        prepared = prepare_pair(Ramps((72, 120)), DATA, np.random.default_rng(seed), label=pair.flow)
        columns, known = prepared.crops[1][..., 0], np.isfinite(prepared.label).all(axis=-1)
        assert known[columns > 61].all()
        assert not known[columns < 58].any()


def test_a_label_of_another_size_is_refused():
    with pytest.raises(InputError, match="its label is"):
        prepare_pair(Ramps((50, 60)), DATA, np.random.default_rng(0), label=np.zeros((50, 61, 2), np.float32))
