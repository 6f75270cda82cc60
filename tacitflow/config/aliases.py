"""Other names that configs and files may use: UnSAMFlow's flat keys, and those of our format version 1.

They are translated as they are read, so the rest of the code knows only today's names.
"""

import re
from collections.abc import Mapping
from copy import deepcopy
from functools import reduce
from typing import Annotated, Any, Self

from pydantic import ValidationInfo, model_validator
from pydantic_core import to_jsonable_python

from tacitflow.config.schema import STAGE_KEY, MethodConfig, TrainConfig
from tacitflow.utils.errors import InputError


class FlatTrainConfig(TrainConfig):
    """The `train` section as a plug-in's trainer sees it. Each flat key shows the value at its place in `methods`."""

    split_noise: Annotated[Any, "photometric.split_noise"] = None
    augment_input: Annotated[Any, "photometric.augment_input"] = None
    w_ar: Annotated[Any, "transforms.weight"] = None
    ar_eps: Annotated[Any, "transforms.eps"] = None
    ar_q: Annotated[Any, "transforms.power"] = None
    run_atst: Annotated[Any, "transforms.appearance"] = None
    run_st: Annotated[Any, "transforms.affine"] = None
    st_cfg: Annotated[Any, "transforms.affine_ranges"] = None
    mask_st: Annotated[Any, "transforms.mask_occluded"] = None
    run_ot: Annotated[Any, "transforms.crop"] = None
    ot_size: Annotated[Any, "transforms.crop_size"] = None
    key_obj_aug: Annotated[Any, "key_objects.paste"] = None
    key_obj_count: Annotated[Any, "key_objects.count"] = None
    key_obj_cache: Annotated[Any, "key_objects.cache_size"] = None
    w_uncertainty: Annotated[Any, "uncertainty.weight"] = None
    self_supervision: Annotated[Any, "self_supervision"] = None
    multi_frame: Annotated[Any, "multi_frame"] = None
    collage: Annotated[Any, "collage"] = None

    @model_validator(mode="after")
    def _shows_the_methods(self, info: ValidationInfo) -> Self:
        """A subclass may give these keys its own defaults and checks, so the methods are settled from what they leave.

        The context is a function from values for the `methods` section to the stage's checked methods.
        """
        if info.context:
            stated = {key: to_jsonable_python(value) for key, value in self if key in FLAT_KEYS and value is not None}
            methods: Mapping[str, MethodConfig] = info.context(
                translate({"train": stated}, None, "").get("methods", {})
            )
            for key, (name, *path) in ((key, place.split(".")) for key, place in FLAT_KEYS.items()):
                vars(self)[key] = reduce(getattr, path, methods.get(name))
        return self


FLAT_KEYS: dict[str, str] = {
    key: field.metadata[0] for key, field in FlatTrainConfig.model_fields.items() if key not in TrainConfig.model_fields
}
MODEL_KEYS = {"tacit": {"rival": "second_hypothesis"}}  # by the model's type
TENSOR_PREFIXES = {"objects.": "methods.key_objects."}  # in a checkpoint


def translate(values: dict[str, Any], model_type: object, source: str) -> dict[str, Any]:
    """One layer of a config in today's names. What is malformed stays as it is, for the schema to refuse."""
    values = deepcopy(values)
    for old, new in MODEL_KEYS.get(str(model_type), {}).items():
        _move(values, f"model.{old}", f"model.{new}", source)
    train = values.get("train")
    stages = [f"train.{key}." for key in train if STAGE_KEY.fullmatch(key)] if isinstance(train, dict) else []
    for owner in ("", *stages):
        for old, new in FLAT_KEYS.items():
            _move(values, f"{owner}train.{old}", f"{owner}methods.{new}", source)
        stage = _object_at(values, owner.split(".")[:-1])
        if owner and stage.get("train", {}) is None:  # this drops a stage's inherited flat keys too
            stage.setdefault("methods", None)
    return values


def _object_at(values: Any, path: list[str]) -> dict[str, Any]:
    for key in path:
        values = values.get(key) if isinstance(values, dict) else None
    return values if isinstance(values, dict) else {}


def _move(values: dict[str, Any], old: str, new: str, source: str) -> None:
    (*old_path, old_key), (*new_path, new_key) = old.split("."), new.split(".")
    holder, target = _object_at(values, old_path), values
    if old_key not in holder:
        return
    for key in new_path:
        target = target.setdefault(key, {}) if isinstance(target, dict) else target
    if not isinstance(target, dict) or new_key in target:
        raise InputError(f"{source}: {old} is another name for {new}, and both are set; keep one.")
    target[new_key] = holder.pop(old_key)


def flat_values(methods: dict[str, Any]) -> dict[str, Any]:
    """What an unchecked `methods` section sets, under the flat keys."""
    places = {key: place.split(".") for key, place in FLAT_KEYS.items()}
    return {key: holder[name] for key, (*path, name) in places.items() if name in (holder := _object_at(methods, path))}


def in_flat_keys(message: str) -> str:
    """A message about the methods' keys, for a user who wrote the flat ones."""
    for old, new in FLAT_KEYS.items():
        message = re.sub(
            rf"\b{re.escape(new)}\b", old, re.sub(rf"\bmethods\.{re.escape(new)}\b", f"train.{old}", message)
        )
    return message


def tensor_name(name: str) -> str:
    return next((new + name.removeprefix(old) for old, new in TENSOR_PREFIXES.items() if name.startswith(old)), name)
