"""Runs a network's own code on stand-ins for its frames, and writes down what it does as ONNX.

torch's exporter cannot trace a loop whose tensors change their size, and it takes minutes on `tacit`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch

from tacitflow.formats.frames import Size
from tacitflow.inference.export.tracer import arithmetic, layers, shapes  # noqa: F401  (their rules)
from tacitflow.inference.export.tracer.control import loop
from tacitflow.inference.export.tracer.graph import Wire
from tacitflow.inference.export.tracer.values import Recorder, Value, node
from tacitflow.ops.reference import tracing


@torch.no_grad()
def trace(flow_of: Callable[[Any], Any], names: Sequence[str], output: str, size: Size | None) -> onnx.ModelProto:
    """For one pair of that size, or for any batch of any size. `flow_of` gets one pair at a time."""
    with tracing(), Recorder() as graph:
        inputs = [
            Wire(name, onnx.TensorProto.FLOAT, (1, 3, *size) if size else (None, 3, None, None)) for name in names
        ]
        frames = [Value(each) for each in inputs]
        if size:
            return graph.model(inputs, flow_of(frames).wire, output)

        def step(number: Value, _: Any) -> tuple[Any, Value]:
            return (), flow_of(node("Gather", pairs, number)[None].chunk(2, 1))[0]

        pairs = torch.cat(list[Any](frames), dim=1)  # which fails on frames that are not alike
        return graph.model(inputs, loop(frames[0].shape[0], step, ())[1].wire, output)
