from functools import partial

import pytest
import torch

from tacitflow.config.schema import TrainConfig
from tacitflow.trainer.forward import adapt_forward
from tacitflow.trainer.parallel.trace import ModuleTrace
from tacitflow.utils import devices
from tests.support import TINY_CONFIG, options


def test_a_gpu_that_cannot_start_gives_way_to_the_cpu(command, monkeypatch):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old\n(found version 11040).")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "init", init)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(devices, "_working_gpus", devices._working_gpus.__wrapped__)
    short = ("-c", TINY_CONFIG, *options("train.epoch_num=1"))
    result = command(*short)
    assert (result.code, "cpu, 1 process" in result.out) == (0, True)
    assert "too old (found version 11040). The CPU is used instead." in result.err
    assert "too old" in command(*short, "--device", "cuda").refusal()


@pytest.mark.parametrize(("tf32", "expected"), [("off", [0, 0]), ("convolutions", [1, 0]), ("all", [1, 1])])
def test_the_keys_reach_cudas_switches(request, tf32, expected):
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    for holder, name in ((cudnn, "benchmark"), (cudnn, "allow_tf32"), (matmul, "allow_tf32")):
        request.addfinalizer(partial(setattr, holder, name, getattr(holder, name)))
    train = TrainConfig(tf32=tf32, cudnn_benchmark=tf32 == "all")
    adapt_forward(torch.nn.Identity(), train, torch.device("cuda"), ModuleTrace())
    assert [cudnn.allow_tf32, matmul.allow_tf32, cudnn.benchmark] == [*expected, tf32 == "all"]
