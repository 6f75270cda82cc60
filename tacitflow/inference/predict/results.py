"""From a pair of frames to all that is written of it."""

from collections.abc import Iterator

import numpy as np

from tacitflow.formats.colour_wheel import SLOWEST_SCALE, colour_scale
from tacitflow.inference.estimator import FlowEstimator, both_ways, one_way, with_uncertainty
from tacitflow.inference.pictures import visibility
from tacitflow.inference.predict.outputs import Result, Target
from tacitflow.storage import Outage
from tacitflow.utils.errors import InputError

PAIRS_FOR_COLOURS = 8


def result_of(
    estimator: FlowEstimator, target: Target, index: int, first: np.ndarray, second: np.ndarray, speed: float | None
) -> Result:
    options = target.options
    both, uncertainty = options.backward or options.occlusion, None
    if options.uncertainty:
        *flows, doubt = with_uncertainty(estimator, first, second, both)
        uncertainty = doubt[..., 0]
    else:
        flows = both_ways(estimator, first, second) if both else [one_way(estimator, first, second)]
    occluded = (1 - visibility(*flows))[..., 0] if options.occlusion else None
    speed = speed or colour_scale(flows[0])
    return Result(index, target.starts[index], first, flows[: 1 + options.backward], occluded, speed, uncertainty)


def speed_to_draw(estimator: FlowEstimator, target: Target) -> float:
    """One scale for the whole clip, from pairs spread over it. The fastest of them may be a cut, so it is left out."""
    places = sorted({int(place) for place in np.linspace(0, len(target.starts) - 1, PAIRS_FOR_COLOURS)})
    flows = (one_way(estimator, *pair) for pair in _readable(target, [target.starts[place] for place in places]))
    speeds = sorted(map(colour_scale, flows)) or [SLOWEST_SCALE]
    return speeds[-2 if len(speeds) > 3 else -1]


def _readable(target: Target, starts: list[int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The pairs up to the first that cannot be read. That is reported when its turn comes."""
    try:
        yield from target.clip.pairs(starts, target.options.stride)
    except Outage:
        raise
    except InputError:
        return
