"""The keys of the built-in `data.type`s."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import Field, PlainSerializer, PlainValidator, PositiveFloat, PositiveInt

from tacitflow import storage
from tacitflow.config.registry import DATASETS
from tacitflow.config.schema import DataConfig
from tacitflow.config.section import Epochs, Section, Share
from tacitflow.datasets.sources import kitti, sintel
from tacitflow.datasets.synthetic.scenes import ScenesConfig
from tacitflow.footage.planes import Planes
from tacitflow.footage.search.pairing import Pairing

LONGEST_STRIDE = 1000

SetName = Literal[
    "kitti2015",
    "kitti2012",
    "kitti_raw",
    "kitti_multiview",
    "sintel_clean",
    "sintel_final",
    "sintel_raw",
    "middlebury",
    "chairs",
    "things_clean",
    "things_final",
    "spring",
    "hd1k",
    "scenes",
]
SET_NAMES: tuple[str, ...] = get_args(SetName)


class KittiKeys(DataConfig):
    root_raw: str | None = None
    root_kitti15: str | None = None
    root_kitti12: str | None = None
    raw_drives: kitti.Drives = "no_leak"
    full_seg_root_raw: str | None = None
    full_seg_root_kitti15: str | None = None
    full_seg_root_kitti12: str | None = None
    key_obj_root_raw: str | None = None
    key_obj_root_kitti15: str | None = None
    key_obj_root_kitti12: str | None = None


class SintelKeys(DataConfig):
    root_sintel: str | None = None
    root_sintel_raw: str | None = None
    train_subsplit: sintel.Subsplit = "trainval"
    val_subsplit: sintel.Subsplit = "trainval"
    full_seg_root_sintel: str | None = None
    full_seg_root_sintel_raw: str | None = None
    key_obj_root_sintel: str | None = None
    key_obj_root_sintel_raw: str | None = None


class KittiConfig(KittiKeys):
    epoches_raw: Epochs = 100
    epoches_mv: Epochs = -1

    def epoch_counts(self) -> dict[str, int]:
        return {"epoches_raw": self.epoches_raw, "epoches_mv": self.epoches_mv}


class SintelConfig(SintelKeys):
    epoches_raw: Epochs = 100
    epoches_ft: Epochs = -1

    def epoch_counts(self) -> dict[str, int]:
        return {"epoches_raw": self.epoches_raw, "epoches_ft": self.epoches_ft}


def _stride(value: Any) -> int | tuple[int, int]:
    ends = list(value) if isinstance(value, list | tuple) else [value, value]
    if len(ends) != 2 or any(type(end) is not int for end in ends) or not 1 <= ends[0] <= ends[1] <= LONGEST_STRIDE:
        raise ValueError(f"it should be a whole number from 1 to {LONGEST_STRIDE}, or a range of those such as [1, 4]")
    return value if isinstance(value, int) else (ends[0], ends[1])


class FootageKeys(DataConfig):
    """How footage is read and paired."""

    planes: Planes = Planes()
    pairing: Pairing = Pairing()
    mask: str | None = None
    stride: Annotated[int | tuple[int, int], PlainValidator(_stride), PlainSerializer(lambda stride: stride)] = 1
    max_pairs: PositiveInt | None = None
    max_pixels: Annotated[int, Field(ge=64 * 64)] | None = None
    strips: bool = True

    @property
    def strides(self) -> range:
        low, high = (self.stride, self.stride) if isinstance(self.stride, int) else self.stride
        return range(low, high + 1)


class Entry(Section):
    """A set in full. Its name or path alone may stand for it."""

    set: Annotated[str, Field(min_length=1)]
    weight: PositiveFloat | None = None
    labelled: Share = 1.0  # of its pairs with ground truth, which keep that
    keys: dict[str, Any] = Field(default_factory=dict)  # of the data section, for this set alone

    def __hash__(self) -> int:
        return hash(self.set)


def _name_or_entry(value: Any) -> str | Entry:
    if isinstance(value, str) and value:
        return value
    if not isinstance(value, dict | Entry):
        raise ValueError('it should be the name of a set, a path, or an object such as {"set": "videos", "weight": 2}')
    return value if isinstance(value, Entry) else Entry.model_validate_json(json.dumps(value))


def as_entry(named: str | Entry) -> Entry:
    return Entry(set=named) if isinstance(named, str) else named


def _anchored(entries: Sequence[str | Entry]) -> list[Any]:
    def absolute(name: str) -> str:
        return name if name in SET_NAMES or name in DATASETS.builders else storage.absolute(name)

    def in_full(entry: Entry) -> dict[str, Any]:
        paths = {key: path for key, path in entry.keys.items() if key.startswith(("mask", "photographs", "root"))}
        paths = {key: storage.absolute(path) for key, path in paths.items() if isinstance(path, str)}
        return entry.model_dump() | {"set": absolute(entry.set), "keys": entry.keys | paths}

    return [absolute(each) if isinstance(each, str) else in_full(each) for each in entries]


def _as_written(named: str | Entry) -> Any:
    return named if isinstance(named, str) else named.model_dump()


Entries = tuple[Annotated[str | Entry, PlainValidator(_name_or_entry), PlainSerializer(_as_written)], ...]


class SetKeys(KittiKeys, SintelKeys, FootageKeys):
    """What it takes to open any set."""

    validation: Entries = ()
    root_middlebury: str | None = None
    root_chairs: str | None = None
    root_things: str | None = None
    root_spring: str | None = None
    root_hd1k: str | None = None
    scenes: ScenesConfig = ScenesConfig()

    own_keys: ClassVar = ("validation",)  # a recipe's validation sets say nothing of a user's footage

    def absolute_paths(self) -> dict[str, Any]:
        paths = {"mask": self.mask, "pairing.pair_with": self.pairing.pair_with}
        anchored = {key: storage.absolute(path) for key, path in paths.items() if path}
        return anchored | {"validation": _anchored(self.validation)}


class TrainSetConfig(Section):
    sets: Annotated[Entries, Field(min_length=1)]
    epochs: Epochs = -1


class SetsConfig(SetKeys):
    train: Annotated[tuple[TrainSetConfig, ...], Field(min_length=1)]

    def epoch_counts(self) -> dict[str, int]:
        return {f"train.{place}.epochs": train_set.epochs for place, train_set in enumerate(self.train)}

    def absolute_paths(self) -> dict[str, Any]:
        own = {f"train.{place}.sets": _anchored(train_set.sets) for place, train_set in enumerate(self.train)}
        return super().absolute_paths() | own
