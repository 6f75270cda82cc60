"""Where each cell's features match best in a window of the other frame's. A score is the mean cost of 3 x 3 cells."""

from torch import Tensor

from tacitflow.ops import cpu
from tacitflow.ops.cpu import search as kernels
from tacitflow.ops.cpu.search import CHANNELS, NEAR_RADIUS, WINDOW
from tacitflow.ops.image.filters import box_mean
from tacitflow.ops.layers.vectors import kernel_window, soft_argmax
from tacitflow.ops.matching.correlation import correlation

SHARPNESS = 15
NEAR_REACH = NEAR_RADIUS + 1  # cells


def near_search(ours: Tensor, theirs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The costs, and both results of their scores' `soft_argmax`."""
    if cpu.takes_without_gradient(ours, theirs) and ours.shape == theirs.shape and ours.shape[1] == CHANNELS:
        return kernels.near_search(ours, theirs, kernel_window(WINDOW), SHARPNESS)
    costs = correlation(ours, theirs, NEAR_RADIUS)
    return costs, *soft_argmax(box_mean(costs, 3), SHARPNESS)
