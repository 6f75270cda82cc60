"""The `data.type`s that arrange named sets into a run."""

from tacitflow.config.registry import DATASETS
from tacitflow.config.schema import DataConfig
from tacitflow.datasets.sets import Data, PairSet
from tacitflow.datasets.sources.entries import Sets
from tacitflow.datasets.sources.keys import KittiConfig, SetName, SetsConfig, SintelConfig, TrainSetConfig


@DATASETS.register("sets", SetsConfig)
def named_sets(config: SetsConfig) -> Data:
    sets = Sets(config)
    train = [sets.train_set(entry.sets) if entry.epochs else PairSet("skipped", []) for entry in config.train]
    return Data(train, sets.validation_sets(config.validation))


@DATASETS.register("KITTI_Raw+MV_2stage", KittiConfig)
def kitti_recipe(config: KittiConfig) -> Data:
    return _recipe(config, [("kitti_raw",), ("kitti_multiview",)], ("kitti2015", "kitti2012"))


@DATASETS.register("Sintel_Raw+ft_2stage", SintelConfig)
def sintel_recipe(config: SintelConfig) -> Data:
    return _recipe(config, [("sintel_raw",), ("sintel_clean", "sintel_final")], ("sintel_clean", "sintel_final"))


def _recipe(config: DataConfig, train: list[tuple[SetName, ...]], validation: tuple[SetName, ...]) -> Data:
    counts = config.epoch_counts()
    entries = tuple(TrainSetConfig(sets=sets, epochs=n) for sets, n in zip(train, counts.values(), strict=True))
    shared = {key: value for key, value in config if key not in counts}
    return named_sets(SetsConfig(**shared, train=entries, validation=validation))
