"""The named planes that the measuring formats hold: in the user's units, with the user's y axis, on the user's grid."""

from collections.abc import Iterable

import numpy as np

from tacitflow.inference.motion.fields import DERIVED, derived, gradient, grid_centres, on_grid
from tacitflow.inference.predict.outputs import WAYS, Result, Target

MEANINGS = {
    "vorticity": "dv/dx - du/dy",
    "divergence": "du/dx + dv/dy",
    "occluded": "1 where a pixel does not show in the other frame",
    "uncertainty": "expected error of u and of v",
    **{name: f"Green-Lagrange strain, {name[-2:]}" for name in DERIVED["strain"]},
}


def derived_units(target: Target) -> dict[str, str]:
    rate = target.units.rate if target.units else "1"
    return {name: "1" if kind == "strain" else rate for kind in target.options.derive for name in DERIVED[kind]}


def derived_planes(target: Target, start: int, flow: np.ndarray) -> dict[str, np.ndarray]:
    """At every pixel. Strain is that of the whole displacement; the others are rates, if the flow is a pair's."""
    options, units = target.options, target.units
    if not options.derive:
        return {}
    assert units
    sides = np.array(units.pixel_size, np.float32) * np.array([1, -1 if options.y_up else 1], np.float32)
    planes = derived(gradient(flow, options.window) * (sides[:, None] / sides), options.derive)
    return {name: plane if name in DERIVED["strain"] else plane / units.span(start) for name, plane in planes.items()}


class Quantities:
    def __init__(self, target: Target) -> None:
        assert target.units
        self.target, options, speed = target, target.options, target.units.speed
        self.units = {axis + way: speed for way in WAYS[: 1 + options.backward] for axis in "uv"}  # by name
        self.units |= {"occluded": "1"} if options.occlusion else {}
        self.units |= {"uncertainty": speed} if options.uncertainty else {}
        self.units |= derived_units(target)
        self.length, self.spacing, (height, width) = target.units.length, options.grid or 1, target.size
        rows = grid_centres(height, self.spacing)
        self.x = grid_centres(width, self.spacing) * target.units.pixel_size[0]
        self.y = (height - 1 - rows if options.y_up else rows) * target.units.pixel_size[1]
        self.shape = (len(self.units), len(self.y), len(self.x))

    @property
    def mean_units(self) -> dict[str, str]:
        """Of what `mean` gives."""
        speed = self.units["u"]
        return self.units | {"u_rms": speed, "v_rms": speed, "uv_covariance": f"({speed})^2"}

    def planes(self, result: Result) -> np.ndarray:
        assert self.target.units
        options, factors = self.target.options, self.target.units.to_velocity(result.start).astype(np.float32)
        planes = [plane for flow in result.flows for plane in (flow * factors).transpose(2, 0, 1)]
        planes += [] if result.occluded is None else [result.occluded]
        planes += [] if result.uncertainty is None else [result.uncertainty * np.abs(factors).mean()]
        planes += result.derived.values()
        return np.stack([on_grid(plane, options.grid) for plane in planes] if options.grid else planes)

    def mean(self, records: Iterable[np.ndarray]) -> np.ndarray:
        """Each plane's mean over the records that know a point; then the fluctuation of u and v about theirs."""
        totals, counts, products = np.zeros(self.shape), np.zeros(self.shape), np.zeros((3, *self.shape[1:]))
        for record in records:
            values = np.nan_to_num(record).astype(np.float64)
            totals, counts = totals + values, counts + np.isfinite(record)
            products += values[[0, 1, 0]] * values[[0, 1, 1]]
        counts[counts == 0] = np.nan
        means = totals / counts
        moments = products / counts[0] - means[[0, 1, 0]] * means[[0, 1, 1]]
        return np.concatenate([means, np.sqrt(moments[:2].clip(min=0)), moments[2:]]).astype(np.float32)
