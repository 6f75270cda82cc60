"""Results name the model that made them."""

import json
import re

import av
import netCDF4
import numpy as np
import pytest
import tifffile

import tacitflow
from tacitflow.inference.provenance import model_label
from tacitflow.models.weights import BUILT_IN, SHIPPED, read_weights
from tests.clips import panning, write_frames


@pytest.fixture(autouse=True)
def _still_network(monkeypatch):
    monkeypatch.setattr(
        "tacitflow.inference.estimator.FlowEstimator._flows", lambda _, one, *__, **___: [0 * one[..., :2]] * 2
    )


def text_of(path):
    if path.suffix == ".nc":
        with netCDF4.Dataset(path) as file:
            return f"model: {file.model}"
    if path.suffix == ".tif":
        with tifffile.TiffFile(path) as file:
            return file.imagej_metadata["Info"] if file.is_imagej else file.ome_metadata
    with av.open(str(path)) as video:
        return next(text for key, text in video.metadata.items() if key.lower() == "comment")


@pytest.mark.parametrize("own", [False, True])
def test_every_result_with_room_names_the_model(command, tmp_path, own):
    write_frames(tmp_path / "frames", panning(2))
    np.save(tmp_path / "wide.npy", panning(2)[..., 0].astype(np.float64))  # ImageJ has no such type
    (tmp_path / "Zürich.safetensors").write_bytes(read_weights(BUILT_IN).encode())
    model = ("-m", "Zürich.safetensors" if own else BUILT_IN)
    name = r"Zürich\.safetensors \(tensors [0-9a-f]{12}\)" if own else SHIPPED[-1]
    out = command("predict", "frames", *model, "-o", "out", "-f", "nc,tiff,video,aligned", "--mean", "--reference", 0)
    files = [
        *out.folder.iterdir(),
        command("predict", "wide.npy", *model, "-o", "ome.tif", "-f", "aligned").folder,
        command("predict", "frames", *model, "-o", "flow.mkv").folder,
        command("track", "frames", *model, "--grid", 16, "-o", "tracks.mov").folder,
    ]
    assert len(files) == 8
    for text in (*map(text_of, files), command("evaluate", "frames", *model).out):
        assert re.search(f"^model: {name}$", text, re.MULTILINE)
    assert re.fullmatch(name, json.loads(command("evaluate", "frames", *model, "--json").out)["frames"]["model"])


def test_the_hash_follows_the_tensors_and_a_url_keeps_no_secret():
    estimator = tacitflow.load()
    label = model_label("memory://me:secret@host/runs/w.pth?signature=secret", estimator)
    assert label.startswith("memory://host/runs/w.pth (tensors ")
    assert label.endswith(model_label("w", tacitflow.load(preset="fast"))[1:])
    next(estimator.module.parameters()).data.add_(1)
    assert not label.endswith(model_label("w", estimator)[1:])
