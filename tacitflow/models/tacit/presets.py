"""How much work `tacit` puts into a pair outside training. All presets use the same weights."""

from typing import NamedTuple


class Preset(NamedTuple):
    zoom: float = 1  # of the frames: a half, or a whole number
    passes: tuple[int, ...] = (1,)  # at the finest levels; the others take the config's
    mirrors: tuple[tuple[int, ...], ...] = ()  # axes to flip, for further answers to take the mean with


PRESETS = {
    "fast": Preset(zoom=0.5),
    "default": Preset(),
    "best": Preset(zoom=2, passes=(2,), mirrors=((2, 3),)),
}
