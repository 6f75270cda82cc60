"""`--DEBUG`: the same recipe in a few steps, as a pure function of the config and the device type."""

from itertools import pairwise
from typing import Any

from tacitflow.config.layers import Layer, keyed_layer
from tacitflow.config.schema import TrainConfig
from tacitflow.config.stages import Config, set_starts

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
    settings |= {f"loss.{key}": value for key, value in config.loss.debug_keys().items()}
    for stage in config.stages:
        settings[f"train.{stage.name}.epoch"] = changes.index(stage.epoch)
        settings |= {f"train.{stage.name}.train.{key}": OFTEN[key] for key in OFTEN if key in stage.overlay["train"]}
    if starts and (keys := list(config.data.epoch_counts())):
        for place, following in pairwise(starts):
            settings[f"data.{keys[place]}"] = changes.index(starts[following]) - changes.index(starts[place])
        settings[f"data.{keys[max(starts)]}"] = -1
    for key, train in _train_sections(config).items():
        settings |= {f"{key}.{name}": value for name, value in _early_terms(train).items()}
    if device_type == "cpu":
        settings |= _small_frames(config)
    return keyed_layer("--DEBUG", settings)


def _train_sections(config: Config) -> dict[str, TrainConfig]:
    return {"train": config.train} | {f"train.{stage.name}.train": stage.train for stage in config.stages}


def _early_terms(train: TrainConfig) -> dict[str, Any]:
    """What lets every term fire within a few steps."""
    settings: dict[str, Any] = {"key_obj_cache": 1} if train.key_obj_aug else {}
    if train.self_supervision:
        # The ramp stays: at full weight, an untrained network teaches itself ever larger flow.
        settings |= {"self_supervision.from_step": min(train.self_supervision.from_step, 1)}
    if train.multi_frame:
        settings |= {"multi_frame.fit_steps": 5, "multi_frame.min_visibility": 0.1}
    return settings


def _small_frames(config: Config) -> dict[str, Any]:
    def within(size: tuple[int, int], limit: tuple[int, ...]) -> list[int]:
        return [min(side, most) for side, most in zip(size, limit, strict=True)]

    data = config.data
    frame = within(data.crop or data.train_shape or CPU_FRAME, CPU_FRAME)
    settings: dict[str, Any] = {"data.data_aug.para_crop" if data.crop else "data.train_shape": frame}
    if data.test_shape:
        settings["data.test_shape"] = within(data.test_shape, CPU_TEST_FRAME)
    half = tuple(max(side // 2, 16) for side in frame)
    for key, train in _train_sections(config).items():
        if train.ot_size:
            settings[f"{key}.ot_size"] = within(train.ot_size, half)
        if train.self_supervision:
            settings[f"{key}.self_supervision.margin"] = min(train.self_supervision.margin, min(frame) // 8)
    return settings
