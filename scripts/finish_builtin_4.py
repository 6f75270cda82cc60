"""Average the weights of the two runs with video. The second goes on from the first, so their mean is a network too.

python scripts/finish_builtin_4.py FIRST/last.safetensors SECOND/last.safetensors -o mean.safetensors
"""

import argparse
from collections.abc import Sequence

import torch

from tacitflow import storage
from tacitflow.models.weights import Weights, read_weights


def write_mean(runs: Sequence[str], out: str) -> None:
    weights = [read_weights(run) for run in runs]
    tensors = {name: torch.stack([each.tensors[name] for each in weights]).mean(0) for name in weights[0].tensors}
    storage.write(out, Weights(weights[0].config, tensors).encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("-o", "--out", required=True)
    write_mean(**vars(parser.parse_args()))
