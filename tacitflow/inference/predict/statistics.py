"""The figures of a pair's velocity, over its known pixels."""

import numpy as np

SHARES = (0.5, 0.95)  # the median and the 95th percentile


def figures_by_group(velocity: np.ndarray, others: list[np.ndarray], groups: np.ndarray, count: int) -> np.ndarray:
    """A row for each of `count` groups: the mean, median and 95th-percentile speed, and the means of u, v and `others`.

    `velocity` is N x 2, `others` and `groups` are N. The row of a group with no pixel is NaN.
    """
    speed, sizes = np.hypot(*velocity.T), np.bincount(groups, minlength=count)
    present = sizes > 0
    means = [np.bincount(groups, each, count)[present] / sizes[present] for each in (speed, *velocity.T, *others)]
    ordered = np.sort(speed) if count == 1 else speed[np.lexsort((speed, groups))]
    places = (np.cumsum(sizes) - sizes)[present] + np.outer(SHARES, sizes[present] - 1)
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    figures = np.full((count, len(means) + len(SHARES)), np.nan)
    figures[present] = np.column_stack([means[0], *(below + (above - below) * (places % 1)), *means[1:]])
    return figures
