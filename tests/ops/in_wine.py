"""What wine.sh runs in a Python for Windows: a prediction from the installed wheel, and then the kernels' tests."""

import sys
from types import ModuleType

import numpy as np
import pytest
import torch

import tacitflow
from tacitflow.ops.kernels import prepare_kernels
from tacitflow.ops.reference import reference_ops


@pytest.fixture(autouse=True)
def never_skipped(request, monkeypatch):
    monkeypatch.setattr(request.module, "assert_built", assert_prebuilt)  # the module's own skips Windows


def assert_prebuilt():
    assert prepare_kernels(torch.device("cpu")).startswith("C kernels, prebuilt for win32")


def main():
    assert_prebuilt()
    torch.set_num_threads(2)
    scene = np.random.default_rng(0).integers(0, 255, (50, 80, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    estimate, pair = tacitflow.load(device="cpu"), (scene[:197, 3:], scene[2:199, :-3])
    flow = estimate(*pair)
    with reference_ops():
        assert 0 < np.abs(flow - estimate(*pair)).mean() < 1e-3
    sys.modules["resource"] = ModuleType("resource")  # only for an import of tests/tiny_plugin.py
    line = ["-q", "--noconftest", "tests/ops/test_cpu_kernels.py", "-k", "not without_a_compiler"]
    return pytest.main([*line, "-p", "no:cacheprovider"], plugins=[sys.modules[__name__]])


if __name__ == "__main__":
    sys.exit(main())
