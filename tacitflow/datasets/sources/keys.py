"""The keys of the `data.type`s that use the built-in sets."""

from typing import Annotated, Literal

from pydantic import Field

from tacitflow.config.schema import DataConfig
from tacitflow.config.section import Epochs, Section
from tacitflow.datasets.sources import kitti, sintel
from tacitflow.datasets.synthetic.scenes import ScenesConfig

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
    "scenes",
]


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


class TrainSetConfig(Section):
    sets: Annotated[tuple[SetName, ...], Field(min_length=1)]
    epochs: Epochs = -1


class SetsConfig(KittiKeys, SintelKeys):
    train: Annotated[tuple[TrainSetConfig, ...], Field(min_length=1)]
    validation: tuple[SetName, ...] = ()
    root_middlebury: str | None = None
    root_chairs: str | None = None
    scenes: ScenesConfig = ScenesConfig()

    def epoch_counts(self) -> dict[str, int]:
        return {f"train.{place}.epochs": train_set.epochs for place, train_set in enumerate(self.train)}
