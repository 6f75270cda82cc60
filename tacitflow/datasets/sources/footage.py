"""The data type `footage`: a user's clips, perhaps with generated scenes and a few labelled pairs among them."""

from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any

from pydantic import Field

from tacitflow import storage
from tacitflow.config.registry import DATASETS
from tacitflow.datasets.clip_pairs import ClipPair
from tacitflow.datasets.pairs import FilePair, Joined, listed
from tacitflow.datasets.sets import Data, PairSet
from tacitflow.datasets.sources.clip_sets import training_footage
from tacitflow.datasets.sources.entries import Sets, mixed
from tacitflow.datasets.sources.keys import SetKeys
from tacitflow.datasets.sources.pair_lists import read_pair_list
from tacitflow.datasets.synthetic.scenes import Scenes
from tacitflow.utils.errors import InputError

HELD_LABELS = 5  # one in so many labelled pairs is kept for validation


class FootageConfig(SetKeys):
    footage: Annotated[tuple[str, ...], Field(min_length=1)]
    scenes_share: Annotated[float, Field(ge=0, le=0.99)] = 0.0
    labels: str | None = None
    labels_share: Annotated[float, Field(gt=0, le=0.99)] = 0.5

    def absolute_paths(self) -> dict[str, Any]:
        paths = super().absolute_paths() | {"footage": list(map(storage.absolute, self.footage))}
        return paths | ({"labels": storage.absolute(self.labels)} if self.labels else {})


@DATASETS.register("footage", FootageConfig)
@lru_cache(maxsize=1)  # `fit` asks again for its report
def footage_data(config: FootageConfig) -> Data:
    validation = Sets(config).validation_sets(config.validation)
    train, held = training_footage(config.footage, config, holds_back=not validation)
    train = _with_scenes(train, config)
    if config.labels:
        train, scored = _with_labels(train, config.labels, config, holds_back=not validation)
        validation = validation or [scored]
    return Data([train], [*validation, held] if held else validation)


def _with_scenes(footage: PairSet, config: FootageConfig) -> PairSet:
    share, scenes = config.scenes_share, Scenes(config.scenes, "train", config.scenes.train_count)
    if not share:
        slow = any(isinstance(pair, ClipPair) and pair.chunk.clip.seeks_slowly for pair in listed(footage.pairs))
        return footage if slow else replace(footage, chunks=())
    if not footage.chunks:
        return mixed([(footage, 1 - share), (PairSet("scenes", scenes, labelled=True), share)])
    # As stored runs draw them: all the scenes are one chunk, which is listed often enough to make up their share.
    count, chunks = len(footage.pairs), list(footage.chunks) * -(-10 // len(footage.chunks))
    chunks += [range(count, count + len(scenes))] * max(round(len(chunks) * share / (1 - share)), 1)
    note = ", ".join(filter(None, [f"footage {count:,}", footage.note]))
    return replace(footage, name="footage+scenes", pairs=Joined([footage.pairs, scenes]), note=note, chunks=chunks)


def _with_labels(footage: PairSet, url: str, config: FootageConfig, holds_back: bool) -> tuple[PairSet, PairSet]:
    """The train set, and the labelled pairs to validate on. Too few to spare any are both."""
    everything = read_pair_list(url, config.planes)
    if not (labelled := everything.scored()).labelled:
        raise InputError(f"{url} names no flow file, so it gives no labels.")
    held = list(labelled.pairs[HELD_LABELS - 1 :: HELD_LABELS]) if holds_back else []
    unlabelled = [pair for pair in everything.pairs if isinstance(pair, FilePair) and not pair.read_truth]
    if unlabelled:
        footage = mixed([(footage, None), (replace(everything, name="unlabelled", pairs=unlabelled), None)])
    spared, share = set(held), config.labels_share
    trained = replace(labelled, pairs=[pair for pair in labelled.pairs if pair not in spared])
    return mixed([(footage, 1 - share), (trained, share)]), replace(labelled, pairs=held or labelled.pairs)
