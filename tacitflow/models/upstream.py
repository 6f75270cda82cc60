"""UnSAMFlow's `.pth.tar` checkpoints, as weights of our PWC-Lite."""

import re

import torch
from torch import Tensor

from tacitflow.models.pwclite import ESTIMATOR_WIDTHS, PWCLiteConfig

_LAYER_NAMES = {
    r"feature_pyramid_extractor\.convs\.(\d)\.(\d)": r"encoder.\1.\2",
    **{rf"flow_estimators\.conv{place + 1}": f"estimator.layers.{place}" for place in range(5)},
    r"flow_estimators\.(?:predict_flow|conv_last)": "estimator.head",
    r"context_networks\.convs\.(\d)": r"context.\1",
    r"context_networks\.flow_head\.(\d)": r"refiner.\1",
    r"output_flow_upsampler\.convs\.(\d)": r"upsampler.\1",
    r"conv_1x1\.(\d)": r"projections.\1",
    r"conv_1x1_mask\.(\d)": r"masks.projections.\1",
    r"mask_aggregation": "masks.merge",
}


def is_upstream(state: dict[str, Tensor]) -> bool:
    """ARFlow, which UnSAMFlow builds on, has the same estimator, but not the head after its context network."""
    return {"estimator.layers.0.weight", "refiner.0.weight"} <= set(map(_our_name, state))


def from_upstream(state: dict[str, Tensor]) -> tuple[PWCLiteConfig, dict[str, Tensor]]:
    """The architecture that the tensors imply, and the tensors under our names."""
    tensors = {_our_name(name): tensor for name, tensor in state.items()}

    def reads(layer: str) -> int:
        return sum(tensors.get(f"{layer}.weight", torch.empty(0)).shape[1:2])

    config = PWCLiteConfig(
        type="pwclite",
        learned_upsampler="upsampler.0.weight" in tensors,
        reduce_dense=reads("estimator.layers.1") == ESTIMATOR_WIDTHS[0],
        add_mask_corr="masks.merge.weight" in tensors,
        aggregation_type="residual" if reads("masks.merge") == 32 else "concat",
        input_boundary=reads("encoder.0.0") == 5,
    )
    return config, tensors


def _our_name(name: str) -> str:
    for theirs, ours in _LAYER_NAMES.items():
        if match := re.fullmatch(rf"{theirs}\.0\.(?P<kind>weight|bias)", name):
            return f"{match.expand(ours)}.{match['kind']}"
    return name
