"""A network's graph: from our tracer or, for operations that it does not know, from torch's exporter."""

import logging
import warnings
from typing import Any

import onnx
import torch

from tacitflow.formats.frames import Size
from tacitflow.inference.estimator import FlowModule
from tacitflow.inference.export.checks import INPUTS, OUTPUT
from tacitflow.inference.export.tracer import trace
from tacitflow.inference.export.tracer.graph import OPSET
from tacitflow.inference.export.tracer.values import Untraceable
from tacitflow.ops.reference import reference_ops

log = logging.getLogger(__name__)

SMALLEST_SIDE = 16


class OneSizeOnly(Exception):
    """Its text is the reason."""


def for_any_size(module: FlowModule) -> onnx.ModelProto:
    try:
        return _declared(trace(module.flow, INPUTS, OUTPUT, None), None)
    except Exception as error:  # a network's code may do anything with a stand-in
        reason = _reason(error)
    # With named sizes, torch refuses a graph that would not hold for all of them.
    sides = {axis: torch.export.Dim(name, min=SMALLEST_SIDE) for axis, name in ((2, "height"), (3, "width"))}
    try:
        return _declared(_by_torch(module, (2, 3, 96, 136), [{0: torch.export.Dim("batch"), **sides}] * 2), None)
    except Exception:
        raise OneSizeOnly(reason) from None


def for_one_size(module: FlowModule, size: Size) -> onnx.ModelProto:
    try:
        return _declared(trace(module.flow, INPUTS, OUTPUT, size), size)
    except Exception as error:
        log.info("This model needs torch's exporter, which may take minutes, as %s.", _reason(error))
    return _declared(_by_torch(module, (1, 3, *size), None), size)


def _reason(error: Exception) -> str:
    log.debug("The tracer stopped.", exc_info=error)
    return str(error) if isinstance(error, Untraceable) else "its code cannot be traced"


@torch.no_grad()
def _by_torch(module: FlowModule, shape: tuple[int, ...], dynamic_shapes: Any) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists optional packages that it did not find
    with reference_ops(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        traced = torch.export.export(module, (torch.zeros(shape), torch.zeros(shape)), dynamic_shapes=dynamic_shapes)
        names: dict[str, Any] = {"input_names": INPUTS, "output_names": [OUTPUT]}
        program = torch.onnx.export(traced, **names, opset_version=OPSET, optimize=False, verbose=False)
    assert program
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    return program.model_proto


def _declared(model: onnx.ModelProto, size: Size | None) -> onnx.ModelProto:
    for value, channels in zip((*model.graph.input, *model.graph.output), (3, 3, 2), strict=True):
        shape = (1, channels, *size) if size else ("batch", channels, "height", "width")
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape))
    return model
