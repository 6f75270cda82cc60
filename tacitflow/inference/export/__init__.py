"""A network as an ONNX graph, checked in onnxruntime. The `onnx` extra is imported only once it is needed."""

import logging
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from tacitflow.formats.frames import Size, show_size
from tacitflow.inference.estimator import FlowModule
from tacitflow.inference.export.checks import Pair, difference, generated_pairs
from tacitflow.utils.errors import CommandError, InputError

if TYPE_CHECKING:
    import onnx

log = logging.getLogger(__name__)

TOLERANCE = 0.01  # px, on average
USUAL_SIZE = (480, 640)
# Sides are odd and even, and so is what is left of them after halving.
# The last is so wide that a coarse stage shrinks it.
CHECKED_SIZES = ((64, 81), (131, 100), (203, 334), (64, 1700))


class Exported(NamedTuple):
    content: bytes
    size: Size | None  # of the frames, if it is fixed
    difference: float  # px between onnxruntime's flow and torch's, on average in the worst pair


def to_onnx(module: FlowModule, metadata: Mapping[str, str], pair: Pair | None = None) -> Exported:
    """For one pair of the size of this one. Without it, for any batch and size if the network allows that."""
    if not (find_spec("onnxscript") and find_spec("onnxruntime")):
        raise InputError("Exporting needs onnxscript and onnxruntime; install tacitflow's onnx extra.")
    from tacitflow.inference.export.recording import for_any_size, for_one_size

    if pair is None:
        if model := for_any_size(module):
            batches = [generated_pairs(size, 1 if place else 2) for place, size in enumerate(CHECKED_SIZES)]
            return _checked(model, None, metadata, module, batches)
        size = module.size or USUAL_SIZE
        log.warning("This model branches on the size, so the graph is for %s only; --size sets it.", show_size(size))
        pair = generated_pairs(size, 1)
    size = (pair[0].shape[2], pair[0].shape[3])
    return _checked(for_one_size(module, size), size, metadata, module, [pair])


def _checked(
    model: "onnx.ModelProto", size: Size | None, metadata: Mapping[str, str], module: FlowModule, pairs: Sequence[Pair]
) -> Exported:
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    content = model.SerializeToString()
    if not (worst := difference(content, module, pairs)) <= TOLERANCE:
        raise CommandError(f"The ONNX graph's flow is {worst:.3g} px from the model's own, so it was not written.")
    return Exported(content, size, worst)
