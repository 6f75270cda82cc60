import cv2
import numpy as np
import pytest
import torch

from tacitflow.cli import COMMANDS

TOO_MANY = 1 << 30  # on a side; no machine can address that


@pytest.mark.parametrize(
    "allocate",
    [
        lambda _: np.empty((TOO_MANY, TOO_MANY), np.uint8),
        lambda _: torch.empty(TOO_MANY, TOO_MANY, dtype=torch.uint8),
        lambda _: cv2.resize(np.zeros((2, 2), np.uint8), (TOO_MANY, TOO_MANY)),
    ],
)
def test_running_out_of_memory_ends_in_one_sentence(command, monkeypatch, allocate):
    monkeypatch.setitem(COMMANDS, "predict", allocate)
    assert "not enough memory" in command("predict").refusal()


def test_another_error_of_torch_keeps_its_traceback(command, monkeypatch):
    monkeypatch.setitem(COMMANDS, "predict", lambda _: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError):
        command("predict")
