import cv2
import numpy as np
import torch

import tacitflow
from tacitflow.models.weights import read_weights
from tacitflow.ops.image.filters import halve
from tests.clips import panning
from tests.support import options

SHORT = options(
    "train.epoch_num=1", "train.epoch_size=3", "train.batch_size=1", "data.scenes.val_count=1",
    "data.scenes.size=[32,32]", "train.collage.size=[128,128]", "train.collage.objects=2",
)  # fmt: skip


def test_it_takes_the_guess_that_fits_the_frames_from_either_side():
    network = tacitflow.load(device="cpu").module.network
    frames = torch.tensor(panning(2, (40, 56), (3, 0))).permute(0, 3, 1, 2).float()
    frames = (frames - frames.mean()) / frames.std()
    with torch.no_grad():
        level = network.matcher.level(frames, halve(frames), 2)
        right = network._second_hypothesis(level)
        wrong = right._replace(flow=right.flow + torch.tensor([0, 4.0]).view(1, 2, 1, 1))
        for guesses in ((right, wrong), (wrong, right)):
            assert (network.judge(level, *guesses).flow - right.flow).norm(dim=1).median() < 1


def test_a_faint_sky_is_not_dragged_along_by_a_fast_wing(real_data):
    training, estimate = real_data / "sintel/training", tacitflow.load(device="cpu")
    frames = [cv2.imread(str(training / f"final/temple_3/frame_00{n}.png"), cv2.IMREAD_COLOR_RGB) for n in (22, 23)]
    truth, judged = cv2.readOpticalFlow(str(training / "flow/temple_3/frame_0022.flo")), estimate(*frames)
    estimate.module.network.judge = None
    errors = [np.linalg.norm(flow - truth, axis=-1).mean() for flow in (judged, estimate(*frames))]
    assert errors[0] < min(errors[1], 21)  # DIS has 43 px


def test_it_can_be_added_to_weights_and_then_follows_them(command):
    without = command("-c", "tacit", *SHORT).folder
    added = command("-c", "tacit", "-m", without, *SHORT, *options("model.rival=true")).folder
    kept = command("-c", "tacit", "-m", added / "last.safetensors", *SHORT).folder
    weights = [read_weights(str(folder / "last.safetensors")) for folder in (without, added, kept)]
    assert [each.config.rival for each in weights] == [False, True, True]
    assert not torch.equal(*(each.tensors["judge.decoder.head.weight"] for each in weights[1:]))
