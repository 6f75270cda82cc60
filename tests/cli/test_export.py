import cv2
import numpy as np
import onnxruntime
import pytest

import tacitflow
from tests.support import PLUGIN, REPO


@pytest.mark.slow
def test_the_built_in_model_runs_in_onnxruntime_on_real_frames(command, real_data):
    path = command("export", "--size", "17x33").folder
    assert str(REPO).encode() not in path.read_bytes()
    scene = min(real_data.glob("middlebury/other-data/*"))
    frames = [cv2.imread(str(scene / f"frame{n}.png"), cv2.IMREAD_COLOR_RGB)[200:217, 200:233] for n in (10, 11)]
    inputs = {f"frame{n}": frame.transpose(2, 0, 1)[None] / np.float32(255) for n, frame in enumerate(frames, 1)}
    (flow,) = onnxruntime.InferenceSession(path).run(["flow"], inputs)
    np.testing.assert_allclose(flow[0].transpose(1, 2, 0), tacitflow.load()(*frames), atol=1e-3)


def test_an_export_replaces_a_file_only_when_told(command, tiny, tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    line = ("export", "-m", tiny().folder, "-o", "model.onnx", *PLUGIN)
    assert "--overwrite" in command(*line).refusal()
    session = onnxruntime.InferenceSession(command(*line, "--overwrite").folder)
    assert session.get_outputs()[0].shape == [1, 2, 480, 640]
