"""What the matcher's passes at one level share."""

from typing import NamedTuple

from torch import Tensor

FEATURES = 16


class Level(NamedTuple):
    """One level of the pyramid. The batch holds the first frames, then the second ones."""

    other: Tensor  # the pair's other image, at twice the grid's size
    other_colour: Tensor  # the same at the grid's size
    features: Tensor
    context: Tensor
    probes: Tensor  # features to test the neighbours' flows with
    other_probes: Tensor
