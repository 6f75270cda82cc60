"""What a command loads before it works."""

import re

from tests.clips import panning, write_frames

# With these, `predict` on a small pair would take much longer than importing torch does.
HEAVY = (
    *("tacitflow.trainer", "tacitflow.methods", "tacitflow.datasets", "tacitflow.augment"),
    *("torch._dynamo", "torch._inductor", "torch.onnx", "torch.distributed.fsdp", "torch.distributed.tensor", "sympy"),
    *("tensorboard", "matplotlib", "jinja2", "netCDF4", "aiohttp", "transformers", "onnxruntime", "av"),
)


def test_predict_on_a_pair_imports_nothing_heavy_but_torch(process, tmp_path):
    write_frames(tmp_path, panning(2))
    (tmp_path / "at_exit.py").write_text(
        "import atexit, gc, sys\n"
        "atexit.register(lambda: print(*sys.modules, f'collects={gc.isenabled()}'))\n"
        "frozen = gc.get_freeze_count()\n"
        "print(f'at the start: {frozen}')"
    )
    result = process("predict", "f0.png", "f1.png", "-o", "flow.flo", "--device", "cpu", "--plugin", "at_exit")
    assert result.code == 0, result.err
    words = set(result.out.split())
    assert {"torch", "collects=True"} <= words
    assert words & set(HEAVY) == set()
    assert int(re.search(r"at the start: (\d+)", result.out)[1]) > 100_000  # the collector passes over torch
