"""The data type `footage`: a user's clips, split into a part to train on and a part that is held back."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Annotated

from pydantic import Field, PositiveInt

from tacitflow.config.registry import DATASETS
from tacitflow.config.schema import DataConfig
from tacitflow.datasets.clip_pairs import WHOLE, Chunk, ClipPair, Window
from tacitflow.datasets.pairs import Joined, Pair
from tacitflow.datasets.sets import Data, PairSet
from tacitflow.datasets.sources.scan import Scan, Shot, scan
from tacitflow.datasets.synthetic.scenes import Scenes, ScenesConfig
from tacitflow.footage.account import Account
from tacitflow.footage.finding import Footage, find_footage
from tacitflow.footage.pairing import Pairing
from tacitflow.footage.planes import Planes
from tacitflow.formats.frames import Size, show_size
from tacitflow.utils.errors import InputError
from tacitflow.utils.randomness import keyed_rng

log = logging.getLogger(__name__)

CHUNK_PAIRS = 4
HELD_BACK = 8  # pairs, or up to three times as many strips
ENOUGH_PAIRS = 32  # with fewer, a strip of every frame is held back instead of whole pairs
STRIP = 0.2  # of the longer side
LARGEST_HELD = 640  # px on a side, so that validation stays quick
SMALLEST_SIDE = 32

Stride = Annotated[int, Field(ge=1, le=1000)]


class FootageConfig(DataConfig):
    footage: Annotated[tuple[str, ...], Field(min_length=1)]
    planes: Planes = Planes()
    pairing: Pairing = Pairing()
    stride: Stride = 1
    max_pairs: PositiveInt = 2000
    scenes: ScenesConfig = ScenesConfig()
    scenes_share: Annotated[float, Field(ge=0, le=0.99)] = 0.0


@DATASETS.register("footage", FootageConfig)
@lru_cache(maxsize=1)  # `fit` asks again for its report
def footage_data(config: FootageConfig) -> Data:
    footage = find_footage(config.footage, config.planes, config.pairing, config.stride, check=False)
    found = scan(footage.clips, config.stride, config.max_pairs)
    if small := next((shot for shot in found.shots if min(shot.size) < SMALLEST_SIDE), None):
        raise InputError(f"{small.clip.url} is {show_size(small.size)}; training needs {SMALLEST_SIDE} px a side.")
    for why in found.unreadable[:3]:
        log.warning("Left a frame out: %s", why)
    whole_pairs = found.pairs >= ENOUGH_PAIRS + 2 * HELD_BACK * (config.stride - 1)
    groups, held = (_hold_back_pairs if whole_pairs else _hold_back_strips)(found, config.stride)
    return Data(
        [replace(_train_set(groups, found, config), account=_account(footage, found))], [PairSet("held_back", held)]
    )


def all_pairs(footage: Footage, stride: int, max_pairs: int | None, shown: bool) -> PairSet:
    """The usable pairs of some footage, whole."""
    found = scan(footage.clips, stride, max_pairs, shown)
    _account(footage, found).say()
    for why in found.unreadable:
        log.warning("Left a frame out: %s", why)
    pairs = [pair for shot in found.shots for group in _chunks(shot, stride, WHOLE, 16) for pair in group]
    return PairSet("frames", pairs, note=found.note()).spread(max_pairs or 0)


def _account(footage: Footage, found: Scan) -> Account:
    return footage.account._replace(doubts=[*footage.account.doubts, *found.doubts.values()])


def _chunks(shot: Shot, stride: int, window: Window, length: int = CHUNK_PAIRS) -> Iterator[list[ClipPair]]:
    length = length if shot.clip.seeks_slowly else 1
    for at in range(0, len(shot.starts), length):
        starts = shot.starts[at : at + length]
        chunk = Chunk(shot.clip, tuple(sorted({*starts, *(start + stride for start in starts)})))
        yield [ClipPair(chunk, start, start + stride, window) for start in starts]


def _hold_back_pairs(found: Scan, stride: int) -> tuple[list[list[ClipPair]], list[ClipPair]]:
    """Pairs spread over the footage. No pair that shares a frame with them is trained on."""
    everything = [(shot, start) for shot in found.shots for start in shot.starts]
    count = min(HELD_BACK, len(everything) // 10)
    chosen = [everything[(2 * place + 1) * len(everything) // (2 * count)] for place in range(count)]
    held = [_held(shot, start, stride, WHOLE) for shot, start in chosen]
    taken = {(shot.clip, start + step) for shot, start in chosen for step in (-stride, 0, stride)}
    rest = [replace(shot, starts=[at for at in shot.starts if (shot.clip, at) not in taken]) for shot in found.shots]
    return [group for shot in rest for group in _chunks(shot, stride, WHOLE)], held


def _hold_back_strips(found: Scan, stride: int) -> tuple[list[list[ClipPair]], list[ClipPair]]:
    """One end of the longer side, the same throughout a clip, and the other end in the next clip."""
    groups: list[list[ClipPair]] = []
    held = []
    numbers = {clip: number for number, clip in enumerate(dict.fromkeys(shot.clip for shot in found.shots))}
    for shot in found.shots:
        length = max(shot.size)
        width = max(round(STRIP * length), SMALLEST_SIDE // 2)
        ends = (slice(width, length), slice(0, width)), (slice(0, length - width), slice(length - width, length))
        train, strip = (_along_longer(part, shot.size) for part in ends[numbers[shot.clip] % 2])
        groups += _chunks(shot, stride, train)
        held += [_held(shot, start, stride, strip) for start in shot.starts]
    return groups, list(PairSet("", held).spread(3 * HELD_BACK).pairs)  # type: ignore[arg-type]


def _along_longer(part: slice, size: Size) -> Window:
    return (part, slice(None)) if size[0] > size[1] else (slice(None), part)


def _held(shot: Shot, start: int, stride: int, window: Window) -> ClipPair:
    """Of a large frame, a part."""
    rng = keyed_rng(0, "held back", start)

    def within(part: slice, length: int) -> slice:
        span = range(length)[part]
        first = span.start + round(rng.uniform(0.25, 0.75) * max(len(span) - LARGEST_HELD, 0))
        return slice(first, min(first + LARGEST_HELD, span.stop))

    window = within(window[0], shot.size[0]), within(window[1], shot.size[1])
    return ClipPair(Chunk(shot.clip, (start, start + stride)), start, start + stride, window)


def _train_set(groups: list[list[ClipPair]], found: Scan, config: FootageConfig) -> PairSet:
    pairs: Sequence[Pair] = [pair for group in groups for pair in group]
    chunks = [range(*ends) for ends in pairwise(accumulate(map(len, groups), initial=0))]
    if not config.scenes_share:
        slow = any(shot.clip.seeks_slowly for shot in found.shots)
        return PairSet("footage", pairs, note=found.note(), chunks=chunks if slow else ())
    # All the scenes are one chunk, which is listed often enough to make up their share.
    scenes = Scenes(config.scenes, "train", config.scenes.train_count)
    chunks *= -(-10 // len(chunks))
    times = max(round(len(chunks) * config.scenes_share / (1 - config.scenes_share)), 1)
    chunks += [range(len(pairs), len(pairs) + len(scenes))] * times
    note = ", ".join(filter(None, [f"footage {len(pairs):,}", found.note()]))
    return PairSet("footage+scenes", Joined([pairs, scenes]), note=note, chunks=chunks)
