import collections
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tacitflow.formats.tensor_files import DamagedFile, decode_tensors
from tacitflow.models.network import get_model
from tacitflow.models.pwclite import PWCLiteConfig
from tacitflow.models.weights import Weights, read_weights
from tacitflow.utils.errors import InputError
from tests.reference import upstream_state
from tests.support import assert_identical

CONFIG = PWCLiteConfig(type="pwclite")


@pytest.fixture(scope="module")
def weights():
    return Weights(CONFIG, get_model(CONFIG).state_dict(), (64, 128))


def test_weights_name_their_architecture_and_size(weights, tmp_path):
    (tmp_path / "w.safetensors").write_bytes(weights.encode())
    opened = read_weights(str(tmp_path / "w.safetensors"))
    assert (opened.config, opened.test_shape) == (CONFIG, (64, 128))
    assert_identical(opened.build().state_dict(), weights.tensors)


def test_no_flipped_byte_goes_unnoticed():
    content = bytearray(Weights(CONFIG, {"a": torch.ones(3), "b": torch.arange(2)}, (64, 128)).encode(step=5))
    assert decode_tensors(bytes(content), "w")[1]["step"] == 5
    for place, bits in itertools.product(range(len(content)), (1, 2, 4, 8, 16, 32, 64, 128, 255)):
        content[place] ^= bits
        with pytest.raises(DamagedFile, match="damaged"):
            decode_tensors(bytes(content), "w")
        content[place] ^= bits


def test_the_built_in_weights_have_a_checksum(tmp_path):
    content = bytearray(Path(read_weights("builtin").source).read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "w").write_bytes(content)
    with pytest.raises(InputError, match="does not match its checksum"):
        read_weights(str(tmp_path / "w"))


def test_another_architecture_is_an_error_and_loads_nothing(weights):
    other = PWCLiteConfig(type="pwclite", learned_upsampler=False)
    model = get_model(other)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    with pytest.raises(InputError, match=r"another architecture: its model\.learned_upsampler"):
        weights.load_into(model, other)
    with pytest.raises(InputError, match=r"upsampler\.0\.weight"):
        Weights(other, weights.tensors).load_into(model, other)
    assert_identical(model.state_dict(), before)


@pytest.mark.parametrize("keep", [0, 5, 1000, -1])
@pytest.mark.parametrize("name", ["w.safetensors", "w.pth.tar"])
def test_a_cut_off_file_is_named(weights, tmp_path, name, keep):
    path = tmp_path / name
    path.write_bytes(weights.encode()) if name == "w.safetensors" else torch.save({"state_dict": {}}, path)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=f"{name} is cut off"):
        read_weights(str(path))


@pytest.mark.parametrize(
    ("header", "complaint"),
    [
        (None, "not written by tacitflow"),
        ({"format_version": 3}, "upgrade tacitflow"),
        ({"format_version": 1}, "does not describe a model"),
        ({"format_version": 1, "model": {"type": "os.system"}}, "no model is named"),
    ],
)
def test_foreign_headers_are_refused(tmp_path, header, complaint):
    save_file({"x": torch.ones(1)}, tmp_path / "w", header and {"tacitflow": json.dumps(header)})
    with pytest.raises(InputError, match=complaint):
        read_weights(str(tmp_path / "w"))


@pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")
@pytest.mark.parametrize("zipped", [True, False])
def test_a_whole_upstream_checkpoint_loads(tmp_path, zipped):
    optimizer = torch.optim.Adam(torch.nn.Linear(1, 1).parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=10)
    saved = {
        "state_dict": collections.OrderedDict((f"module.{name}", value) for name, value in upstream_state().items()),
        "epoch": 3,
        "iter": 3000,
        "best_error": np.float64(2.5),
        "optimizer_dict": optimizer.state_dict(),
        "scheduler_dict": scheduler.state_dict() | {"anneal_func": scheduler.step},
    }
    torch.save(saved, tmp_path / "model.pth.tar", _use_new_zipfile_serialization=zipped)
    opened = read_weights(str(tmp_path / "model.pth.tar"))
    assert (opened.config, opened.test_shape) == (CONFIG, None)
    assert_identical(opened.build().projections[4].bias.detach(), saved["state_dict"]["module.conv_1x1.4.0.bias"])


def test_a_checkpoint_never_runs_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"state_dict": upstream_state(), "epoch": Payload()}, tmp_path / "model.pth.tar")
    with pytest.raises(InputError, match="holds code"):
        read_weights(str(tmp_path / "model.pth.tar"))
    assert not (tmp_path / "ran").exists()
