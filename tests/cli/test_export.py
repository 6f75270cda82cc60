import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

import tacitflow
from tacitflow.inference.provenance import provenance_of
from tacitflow.models.tacit.network import PRESETS, Preset
from tests.clips import panning, write_frames
from tests.support import PLUGIN, REPO


@pytest.mark.slow
def test_one_graph_of_the_built_in_model_takes_any_batch_and_size(command, real_data, monkeypatch):
    monkeypatch.setitem(PRESETS, "default", Preset(1, (0, 1), 3, (3,)))  # passes are slow to trace, and all alike
    exported = command("export")
    assert "W:onnxruntime" not in exported.err
    assert str(REPO).encode() not in exported.folder.read_bytes()
    assert not {node.op_type for node in onnx.load(exported.folder).graph.node} & {"If", "Loop"}
    session, estimator = onnxruntime.InferenceSession(exported.folder), tacitflow.load()
    assert session.get_modelmeta().custom_metadata_map == provenance_of(None, estimator) | {"preset": "default"}
    scene = min(real_data.glob("middlebury/other-data/*"))
    whole = np.stack([cv2.imread(str(scene / f"frame{n}.png"), cv2.IMREAD_COLOR_RGB) for n in (10, 11)])
    for height, width in [(16, 16), (17, 33), (80, 65), (161, 81), (321, 323)]:
        first = whole[: 2 if height < 100 else 1, :height, :width]
        second = whole[::-1][: len(first), :height, :width]
        inputs = {f"frame{n}": each.transpose(0, 3, 1, 2) / np.float32(255) for n, each in ((1, first), (2, second))}
        (flow,) = session.run(["flow"], inputs)
        assert np.linalg.norm(flow.transpose(0, 2, 3, 1) - estimator(first, second), axis=-1).mean() < 1e-3


def test_an_export_replaces_a_file_only_when_told(command, tiny, tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    line = ("export", "-m", tiny().folder, "-o", "model.onnx", *PLUGIN)
    assert "--overwrite" in command(*line).refusal()
    session = onnxruntime.InferenceSession(command(*line, "--overwrite").folder)
    assert session.get_outputs()[0].shape == ["batch", 2, "height", "width"]


def test_footage_or_a_size_gives_a_graph_for_one_pair(command, tiny, tmp_path):
    line = ("export", "-m", tiny().folder, *PLUGIN, "--overwrite", "--like", write_frames(tmp_path / "in", panning(2)))
    for more, size in (((), [48, 64]), (("--size", "30x50"), [30, 50])):
        assert onnxruntime.InferenceSession(command(*line, *more).folder).get_outputs()[0].shape == [1, 2, *size]
