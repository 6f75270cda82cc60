"""How much work the network puts into a pair. All presets use the same weights."""

from typing import NamedTuple


class Preset(NamedTuple):
    """The defaults are those of training, without `all_sweeps`."""

    halves: bool = False  # the frames, unless they are small
    passes: tuple[int, ...] = (1,)  # from the finest level on; the others, and always the coarsest, take the config's
    last: int = 1  # passes that search only nearby, and share one opposite flow, so that they need not update it
    half_sweeps: int = 20  # of the variational step at half size
    full_sweeps: tuple[int, ...] = (8,)  # of each such step at full size
    slowest: float = 0.985  # see `chebyshev`
    last_sweeps: int = 0  # if it halves them: of one more step, at the frames' own size


PRESETS = {
    "fast": Preset(halves=True, passes=(1, 1, 1), last=2, half_sweeps=30, full_sweeps=(16,), slowest=0.993),
    "default": Preset(passes=(1, 1, 3, 1), last=2, half_sweeps=32, full_sweeps=(24,), slowest=0.996),
    "best": Preset(passes=(2, 4, 4), half_sweeps=60, full_sweeps=(32, 32), slowest=0.996),
}
# For networks with `fine_refiner`. The others keep the flow that they were released with.
FINE_PRESETS = {
    "fast": Preset(
        halves=True, passes=(1, 1, 2), last=2, half_sweeps=24, full_sweeps=(16,), slowest=0.993, last_sweeps=20
    ),
    "default": Preset(passes=(1, 2, 3, 1), last=2, half_sweeps=48, full_sweeps=(20, 20), slowest=0.996),
    "best": Preset(passes=(3, 5, 5, 4), half_sweeps=80, full_sweeps=(32, 32, 32), slowest=0.996),
}
