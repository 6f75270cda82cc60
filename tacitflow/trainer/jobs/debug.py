"""`--DEBUG`: the same recipe in a few steps, as a pure function of the config and the device type."""

from itertools import pairwise
from typing import Any

from tacitflow.config.layers import Layer, keyed_layer
from tacitflow.config.stages import Config, set_starts
from tacitflow.formats.frames import Size
from tacitflow.methods.selection import StageMethods

OFTEN = {"val_epoch_size": 1, "valid_size": 2, "print_freq": 1, "record_freq": 2, "save_iter": 2}
EPOCH_SIZE = 3
CPU_FRAME = (64, 192)
CPU_TEST_FRAME = (128, 384)


def debug_layer(config: Config, device_type: str) -> Layer:
    """One short epoch for each stage and train set, in their order."""
    starts = set_starts(config.data)
    changes = sorted({0, *starts.values(), *(stage.epoch for stage in config.stages)})
    settings: dict[str, Any] = {"train.epoch_num": len(changes), "train.epoch_size": EPOCH_SIZE}
    settings["train.minutes"] = None
    settings |= {f"train.{key}": value for key, value in OFTEN.items()}
    for stage in config.stages:
        settings[f"train.{stage.name}.epoch"] = changes.index(stage.epoch)
        settings |= {f"train.{stage.name}.train.{key}": OFTEN[key] for key in OFTEN if key in stage.overlay["train"]}
    if starts and (keys := list(config.data.epoch_counts())):
        for place, following in pairwise(starts):
            settings[f"data.{keys[place]}"] = changes.index(starts[following]) - changes.index(starts[place])
        settings[f"data.{keys[max(starts)]}"] = -1
    return keyed_layer("--DEBUG", settings | shrinking_keys(config, device_type))


def shrinking_keys(config: Config, device_type: str) -> dict[str, Any]:
    """What makes every term fire within a few steps and, on a CPU, makes those steps quick."""
    settings = {f"loss.{key}": value for key, value in config.loss.debug_keys().items()}
    frame_size = _within(config.data.crop or config.data.train_shape or CPU_FRAME, CPU_FRAME)
    if device_type == "cpu":
        settings["data.data_aug.para_crop" if config.data.crop else "data.train_shape"] = list(frame_size)
        if config.data.test_shape:
            settings["data.test_shape"] = list(_within(config.data.test_shape, CPU_TEST_FRAME))
    return settings | _method_keys(config, frame_size if device_type == "cpu" else None)


def _method_keys(config: Config, frame_size: Size | None) -> dict[str, Any]:
    return {
        f"{f'train.{stage.name}.' if stage else ''}methods.{name}.{key}": value
        for stage in (None, *config.stages)
        for name, method in StageMethods(config.in_stage(stage)).configured.items()
        for key, value in method.debug_keys(frame_size).items()
    }


def _within(size: Size, limit: Size) -> Size:
    return min(size[0], limit[0]), min(size[1], limit[1])
