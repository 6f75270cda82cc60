"""A network as an ONNX graph."""

import logging
import warnings
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import nn

from tacitflow.formats.frames import to_tensor
from tacitflow.ops.reference import reference_ops
from tacitflow.utils.errors import CommandError, InputError

OPSET = 18
TOLERANCE = 0.01  # px, on average


def to_onnx(module: nn.Module, first: np.ndarray, second: np.ndarray) -> tuple[bytes, float]:
    """The graph for frames like these, and the mean distance of its flow on them from the module's own."""
    if not (find_spec("onnxscript") and find_spec("onnxruntime")):
        raise InputError("Exporting needs onnxscript and onnxruntime; install tacitflow's onnx extra.")
    import onnxruntime

    inputs = {"frame1": to_tensor(first)[None], "frame2": to_tensor(second)[None]}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists optional packages that it did not find
    with torch.no_grad():
        expected = module(*inputs.values()).numpy()
        with reference_ops(), warnings.catch_warnings(action="ignore", category=FutureWarning):
            names: dict[str, Any] = {"input_names": list(inputs), "output_names": ["flow"]}
            program = torch.onnx.export(
                module, tuple(inputs.values()), **names, opset_version=OPSET, optimize=False, verbose=False
            )
    assert program
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    content = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (flow,) = session.run(None, {name: frame.numpy() for name, frame in inputs.items()})
    difference = float(np.linalg.norm(flow - expected, axis=1).mean())
    if not difference <= TOLERANCE:
        raise CommandError(f"The ONNX graph's flow is {difference:.3g} px from the model's own, so it was not written.")
    return content, difference
