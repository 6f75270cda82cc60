"""The data type `footage`: a user's clips, split into a part to train on and a part that is held back."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Annotated

from pydantic import Field, PositiveInt

from tacitflow.config.registry import DATASETS
from tacitflow.config.schema import DataConfig
from tacitflow.datasets.clip_pairs import ClipPair
from tacitflow.datasets.pairs import Joined, Pair
from tacitflow.datasets.sets import Data, PairSet
from tacitflow.datasets.sources.held_back import SMALLEST_SIDE, chunks_of, hold_back
from tacitflow.datasets.sources.scan import Scan, scan
from tacitflow.datasets.synthetic.scenes import Scenes, ScenesConfig
from tacitflow.datasets.windows import WHOLE
from tacitflow.footage.planes import Planes
from tacitflow.footage.search.account import Account
from tacitflow.footage.search.finding import Footage, find_footage
from tacitflow.footage.search.mask_files import with_masks
from tacitflow.footage.search.pairing import Pairing
from tacitflow.formats.frames import show_size
from tacitflow.utils.errors import InputError

log = logging.getLogger(__name__)

Stride = Annotated[int, Field(ge=1, le=1000)]


class FootageConfig(DataConfig):
    footage: Annotated[tuple[str, ...], Field(min_length=1)]
    planes: Planes = Planes()
    pairing: Pairing = Pairing()
    mask: str | None = None
    stride: Stride = 1
    max_pairs: PositiveInt = 2000
    max_pixels: Annotated[int, Field(ge=64 * 64)] | None = None
    strips: bool = True
    scenes: ScenesConfig = ScenesConfig()
    scenes_share: Annotated[float, Field(ge=0, le=0.99)] = 0.0


@DATASETS.register("footage", FootageConfig)
@lru_cache(maxsize=1)  # `fit` asks again for its report
def footage_data(config: FootageConfig) -> Data:
    footage = find_footage(config.footage, config.planes, config.pairing, config.stride, check=False, mask=config.mask)
    found = scan(with_masks(footage.clips, config.mask, config.pairing.join), config.stride, config.max_pairs)
    if small := next((shot for shot in found.shots if min(shot.size) < SMALLEST_SIDE), None):
        raise InputError(f"{small.clip.url} is {show_size(small.size)}; training needs {SMALLEST_SIDE} px a side.")
    for why in found.unreadable[:3]:
        log.warning("Left a frame out: %s", why)
    groups, validation = hold_back(found, config.stride, config.strips, config.max_pixels)
    return Data([replace(_train_set(groups, found, config), account=_account(footage, found))], [validation])


def all_pairs(footage: Footage, stride: int, max_pairs: int | None, shown: bool) -> PairSet:
    """The usable pairs of some footage, whole."""
    found = scan(footage.clips, stride, max_pairs, shown)
    _account(footage, found).say()
    for why in found.unreadable:
        log.warning("Left a frame out: %s", why)
    pairs = [pair for shot in found.shots for group in chunks_of(shot, stride, WHOLE, 16) for pair in group]
    return PairSet("frames", pairs, note=found.note()).spread(max_pairs or 0)


def _account(footage: Footage, found: Scan) -> Account:
    return footage.account._replace(doubts=[*footage.account.doubts, *found.doubts.values()])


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
