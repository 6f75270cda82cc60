"""Join a trained coarse stage and the fine parts of builtin-3 into the weights that the second run starts from.

python scripts/start_builtin_4.py COARSE_RUN/last.safetensors start.safetensors
"""

import argparse

import torch
from torch import Tensor

from tacitflow import storage
from tacitflow.models.tacit.network import Tacit, TacitConfig
from tacitflow.models.weights import Weights, read_weights

EARLIER_NAMES = {
    "eighth.": "matcher.",
    "quarter.": "matcher.",
    "sharpener.decoder.": "polisher.chooser.",
    "sharpener.": "polisher.",
    "refiner.decoder.": "polisher.weigher.",
    "refiner.": "polisher.",
    "uncertainty.": "uncertainty.",
}
LEAP_CLUES, LEAP_LOGIT = slice(111, 115), 1  # among a matcher's inputs, and its outputs


def joined(coarse: dict[str, Tensor], earlier: dict[str, Tensor]) -> Weights:
    """The matchers' new inputs start with weights of zero, so at first they do what builtin-3's matcher does."""
    config = TacitConfig(type="tacit")
    tensors = {name: torch.zeros_like(each) for name, each in Tacit(config).state_dict().items()}
    for name, tensor in tensors.items():
        part = next((each for each in EARLIER_NAMES if name.startswith(each)), None)
        given = earlier.get(name.replace(part, EARLIER_NAMES[part], 1)) if part else coarse[name]
        if given is not None:
            tensor[tuple(map(slice, given.shape))] = given
    for decoder in ("eighth.decoder", "quarter.decoder"):  # builtin-3's leaps came from another search
        tensors[f"{decoder}.entry.weight"][:, LEAP_CLUES] = tensors[f"{decoder}.head.weight"][LEAP_LOGIT] = 0
        tensors[f"{decoder}.head.bias"][LEAP_LOGIT] = -2
    return Weights(config, tensors)


def write_start(coarse: str, out: str) -> None:
    storage.write(out, joined(read_weights(coarse).tensors, read_weights("builtin-3").tensors).encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coarse")
    parser.add_argument("out")
    write_start(**vars(parser.parse_args()))
