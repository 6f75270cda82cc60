"""The pictures of one result, with their legends in the user's units."""

import numpy as np

from tacitflow.inference.drawing import arrows, flow_with_legend, show_number, signed_with_legend
from tacitflow.inference.pictures import to_bytes
from tacitflow.inference.predict.outputs import Result, Target
from tacitflow.inference.predict.quantities import derived_units


def speed_label(target: Target, result: Result) -> str:
    """What full colour stands for. Colours show px, so oblong pixels give it two values: along x, and along y."""
    if not (target.units and target.options.has_scales):
        return f"{show_number(result.scales.speed)} px"
    speeds = dict.fromkeys(show_number(speed) for speed in result.scales.speed * target.units.to_speed(result.start))
    return f"{' x '.join(speeds)} {target.units.speed}"


def colour_pictures(target: Target, result: Result) -> list[np.ndarray]:
    return [flow_with_legend(flow, result.scales.speed, speed_label(target, result)) for flow in result.flows]


def arrow_picture(target: Target, result: Result) -> np.ndarray:
    flow, label = np.where(result.valid[0][..., None], result.flows[0], np.nan), speed_label(target, result)
    return arrows(to_bytes(result.frame), flow, result.scales.speed, label, target.options.grid)


def derived_pictures(target: Target, result: Result) -> list[np.ndarray]:
    units, limits = derived_units(target), result.scales.limits
    return [signed_with_legend(plane, limits.get(name, 1), name, units[name]) for name, plane in result.derived.items()]
