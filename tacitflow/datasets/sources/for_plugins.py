"""The readers of footage, as `tacitflow.plugins` exports them."""

import os
from typing import Any

from tacitflow.config.checking import check_section
from tacitflow.datasets.sets import PairSet
from tacitflow.datasets.sources.clip_sets import training_footage
from tacitflow.datasets.sources.footage import FootageConfig
from tacitflow.footage.clip import Clip
from tacitflow.footage.search.finding import find_footage
from tacitflow.footage.search.keywords import Path
from tacitflow.footage.search.mask_files import with_masks


def footage_set(*paths: Path, **keys: Any) -> PairSet:
    """All the pairs of some footage, to train on. The keys are those of the data type `footage`, such as `stride`."""
    config = _config(paths, keys)
    return training_footage(config.footage, config, holds_back=False)[0]


def open_footage(*paths: Path, **keys: Any) -> list[Clip]:
    """Its clips. `len(clip)` counts one's frames, and `clip.scaled(places)` yields those at the rising places."""
    config = _config(paths, keys)
    clips = find_footage(config.footage, config.planes, config.pairing, check=False, mask=config.mask).clips
    return list(with_masks(clips, config.mask, config.pairing.join))


def _config(paths: tuple[Path, ...], keys: dict[str, Any]) -> FootageConfig:
    return check_section(
        "data", {**keys, "type": "footage", "footage": [os.fspath(path) for path in paths]}, "A plug-in"
    )
