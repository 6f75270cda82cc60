"""The passes that the matcher makes on frames of a given size, from the coarsest level to the finest."""

from typing import NamedTuple

from tacitflow.models.earlier.presets import Preset

SMALLEST_GRID = 6  # cells on the shorter side of the coarsest level


class Pass(NamedTuple):
    depth: int  # of its level: halvings below the finest, which is at a quarter of the frames' size
    first: bool  # at that level
    both_ways: bool  # whichever ways are wanted in the end
    renews: bool  # the opposite flow
    fuses: bool  # a second hypothesis into its result


def schedule(side: int, preset: Preset, usual: int, restart: int | None) -> list[Pass]:
    """For a finest level with `side` cells on its shorter side. Levels that the preset leaves open get `usual` passes.

    The second hypothesis comes once, at the coarsest level that has `restart` cells.
    """
    sides = [side]
    while sides[-1] > 2 * (SMALLEST_GRID - 1):
        sides.append((sides[-1] + 1) // 2)
    counts = [*preset.passes[: max(len(sides) - 1, 1)], *[usual] * len(sides)]
    turns = [(depth, turn) for depth in reversed(range(len(sides))) for turn in range(counts[depth])]
    passes = []
    for left, (depth, turn) in zip(range(len(turns), 0, -1), turns, strict=True):
        fuses = restart is not None and left > preset.last and sides[depth] >= restart
        passes.append(Pass(depth, turn == 0, left > preset.last, left >= min(preset.last, len(turns)), fuses))
        restart = None if fuses else restart
    return passes
