import cv2
import numpy as np
import torch

import tacitflow
from tacitflow.ops.image.filters import halve
from tests.clips import panning


def test_it_takes_the_hypothesis_that_fits_the_frames_from_either_side():
    network = tacitflow.load("builtin-2", device="cpu").module.network
    frames = torch.tensor(panning(2, (40, 56), (3, 0))).permute(0, 3, 1, 2).float()
    frames = (frames - frames.mean()) / frames.std()
    with torch.no_grad():
        level = network.matcher.level(frames, halve(frames), 2)
        right = network._second_hypothesis(level)
        wrong = right._replace(flow=right.flow + torch.tensor([0, 4.0]).view(1, 2, 1, 1))
        for hypotheses in ((right, wrong), (wrong, right)):
            assert (network.judge(level, *hypotheses).flow - right.flow).norm(dim=1).median() < 1


def test_a_faint_sky_is_not_dragged_along_by_a_fast_wing(real_data):
    training, estimate = real_data / "sintel/training", tacitflow.load("builtin-2", device="cpu")
    frames = [cv2.imread(str(training / f"final/temple_3/frame_00{n}.png"), cv2.IMREAD_COLOR_RGB) for n in (22, 23)]
    truth, fused = cv2.readOpticalFlow(str(training / "flow/temple_3/frame_0022.flo")), estimate(*frames)
    estimate.module.network.judge = None
    errors = [np.linalg.norm(flow - truth, axis=-1).mean() for flow in (fused, estimate(*frames))]
    assert errors[0] < min(errors[1], 21)  # DIS has 43 px
