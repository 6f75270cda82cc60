"""From layers to a typed config, with a message that names the file and the key of the first mistake."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar, get_args

from pydantic import NonNegativeInt, ValidationError
from pydantic_core import ErrorDetails

from tacitflow.config.aliases import FLAT_KEYS, in_flat_keys, translate
from tacitflow.config.layers import Layer, flatten, merge
from tacitflow.config.registry import METHODS, TRAINERS, TYPED_SECTIONS
from tacitflow.config.schema import STAGE_KEY, MethodConfig, ParallelConfig, TrainConfig
from tacitflow.config.section import Section
from tacitflow.config.stages import Config, Stage
from tacitflow.utils.errors import InputError, suggest

FIXED_FOR_THE_RUN = (
    *("epoch_num", "epoch_size", "minutes", "batch_size"),
    *("workers", "cpu_workers", "gpu_workers"),
    *("optim", "optim_params", "part_rates", "ema", "pretrained_model", "validate_first"),
    *("accumulate", "precision", "activation_checkpointing", "compile", "store_timeout", "loader_timeout"),
    *("freeze_batch_norm", "tf32", "cudnn_benchmark"),
)

Key = tuple[str | int, ...]
Schema = TypeVar("Schema", bound=Section)


class _Outline(Section):
    seed: NonNegativeInt = 42
    trainer: str = "staged"
    data: dict[str, Any]
    model: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    loss: dict[str, Any] = {}  # noqa: RUF012
    methods: dict[str, Any] = {}  # noqa: RUF012
    train: dict[str, Any] = {}  # noqa: RUF012
    parallel: ParallelConfig = ParallelConfig()


class _StageOutline(Section):
    epoch: NonNegativeInt
    loss: dict[str, Any] | None = None
    methods: dict[str, Any] | None = None
    train: dict[str, Any] | None = None


class _Mistake(Exception):
    def __init__(self, key: Key, complaint: str) -> None:
        self.key, self.complaint = key, complaint

    def report(self, layers: Sequence[Layer], written: Sequence[Layer]) -> InputError:
        """Blame the last layer that has the key, or the most of it. `written` has the layers before translation."""
        depths = [[self._depth_in(each.values) for each in both] for both in zip(layers, written, strict=True)]
        place = max(reversed(range(len(layers))), key=lambda place: max(depths[place]))
        message, was_flat = f"{'.'.join(map(str, self.key))}: {self.complaint}", depths[place][0] > depths[place][1]
        return InputError(f"{layers[place].source}: {in_flat_keys(message) if was_flat else message}")

    def _depth_in(self, values: Any) -> int:
        for depth, part in enumerate(self.key):
            if isinstance(values, list):
                return len(self.key)
            if not isinstance(values, dict) or str(part) not in values:
                return depth
            values = values[str(part)]
        return len(self.key)


def check_config(written: Sequence[Layer]) -> Config:
    layers = [Layer(layer.source, translate(layer.values, layer.source)) for layer in written]
    try:
        return replace(_config(flatten(layers)), has_flat_keys=layers != list(written))
    except _Mistake as mistake:
        raise mistake.report(layers, written) from None


def check_section(name: str, values: dict[str, Any], source: str) -> Any:
    """One `data`, `model` or `loss` section on its own."""
    try:
        return _typed(name, values, (name,))
    except _Mistake as mistake:
        layers = [Layer(source, {name: values})]
        raise mistake.report(layers, layers) from None


def _config(values: dict[str, Any]) -> Config:
    outline = _validate(_Outline, values, ())
    if outline.trainer not in TRAINERS.schemas:
        raise _Mistake(("trainer",), TRAINERS.complaint(outline.trainer))
    schema: Any = TRAINERS.schemas[outline.trainer]
    if key := min(FLAT_KEYS.keys() & schema.model_fields.keys(), default=None):
        raise _Mistake(("trainer",), f"its key {key} stands for methods.{FLAT_KEYS[key]}; give it another name.")
    if hasattr(TRAINERS.builders[outline.trainer], "lessons"):  # it would train without them, and never say so
        raise _Mistake(("trainer",), "its hook lessons is now named self_teaching_views; rename it.")
    train = {key: value for key, value in outline.train.items() if not STAGE_KEY.fullmatch(key)}
    base = {"loss": outline.loss, "methods": outline.methods, "train": train}
    return Config(
        outline.seed,
        outline.trainer,
        _typed("data", outline.data, ("data",)),
        _typed("model", outline.model, ("model",)),
        *_staged_sections(base, schema, ()),
        outline.parallel,
        _stages(outline, base, schema),
    )


def _stages(outline: _Outline, state: dict[str, Any], schema: type[TrainConfig]) -> tuple[Stage, ...]:
    written = {
        name: _validate(_StageOutline, values, ("train", name))
        for name, values in outline.train.items()
        if STAGE_KEY.fullmatch(name) and values is not None
    }
    stages = []
    for name in sorted(written, key=lambda name: (written[name].epoch, int(name.removeprefix("stage")))):
        overlay = {section: getattr(written[name], section) or {} for section in state}
        state = merge(state, overlay)
        for key in FIXED_FOR_THE_RUN:
            if key in overlay["train"]:
                raise _Mistake(("train", name, "train", key), "a stage cannot change this; set it under train.")
        stages.append(Stage(name, written[name].epoch, overlay, *_staged_sections(state, schema, ("train", name))))
    return tuple(stages)


def _staged_sections(
    values: dict[str, Any], schema: type[TrainConfig], key: Key
) -> tuple[Any, dict[str, MethodConfig], TrainConfig]:
    """The sections that a stage can change: `loss`, `methods` and `train`."""
    loss, methods = _typed("loss", values["loss"], (*key, "loss")), _methods(values["methods"], (*key, "methods"))
    return loss, methods, _validate(schema, values["train"], (*key, "train"))


def _methods(values: dict[str, Any], key: Key) -> dict[str, MethodConfig]:
    """In the order of their registration, whatever the config's."""
    if unknown := [name for name in values if name not in METHODS.schemas]:
        raise _Mistake((*key, unknown[0]), METHODS.complaint(unknown[0]))
    schemas: dict[str, Any] = METHODS.schemas
    return {
        name: _validate(schema, values.get(name, {}), (*key, name))
        for name, schema in schemas.items()
        if schema.always or values.get(name) is not None
    }


def _typed(name: str, values: dict[str, Any], key: Key) -> Any:
    registry = TYPED_SECTIONS[name]
    values = {"type": registry.default, **values}
    if values["type"] is None:
        raise _Mistake((*key, "type"), f"this key is required; {suggest('', registry.schemas)}")
    if str(values["type"]) not in registry.schemas:
        raise _Mistake((*key, "type"), registry.complaint(values["type"]))
    return _validate(registry.schemas[str(values["type"])], values, key)


def _validate(schema: type[Schema], values: Any, key: Key) -> Schema:
    try:
        # As JSON, so that a list may stand for a tuple.
        return schema.model_validate_json(json.dumps(values))
    except ValidationError as error:
        # A misspelt key also makes the right one missing; the misspelling is the cause.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        # Pydantic puts the scheduler's module into the path.
        path = problem["loc"][:1] + problem["loc"][2:] if problem["loc"][:1] == ("lr_scheduler",) else problem["loc"]
        raise _Mistake((*key, *path), _complaint(schema, problem, key)) from None


def _complaint(schema: type[Section], problem: ErrorDetails, key: Key) -> str:
    match problem["type"]:
        case "extra_forbidden":
            place = (*key, *problem["loc"][:-1])
            unlisted = ["base_configs"] if not place else ["stage1", "stage2"] if place == ("train",) else []
            unlisted += list(FLAT_KEYS) if place[-1:] == ("train",) else []
            known = {*_keys_at(schema, problem["loc"][:-1]), *unlisted}
            return f"there is no such key; {suggest(str(problem['loc'][-1]), known)}"
        case "missing":
            return "a value is required here."
        case "value_error":
            return f"{problem['ctx']['error']}.".replace("?.", "?")
        case "union_tag_invalid" | "union_tag_not_found":
            return "its module must be constant, OneCycleLR, cosine or exponential."
        case _:
            given = json.dumps(problem["input"], default=str, ensure_ascii=False)
            return f"{problem['msg'].replace('Input should', 'it should')}, but is {given[:60]}."


def _keys_at(annotation: Any, path: Key) -> list[str]:
    """The keys of the object at `path` below a section, looking through optional values and lists."""
    if not (isinstance(annotation, type) and issubclass(annotation, Section)):
        return [name for option in get_args(annotation) for name in _keys_at(option, path)]
    names = [part for part in path if isinstance(part, str)]
    module = annotation.model_fields.get("module")  # of a scheduler, whose name comes first in the path
    if module and names and names.pop(0) not in get_args(module.annotation):
        return []
    if not names:
        return list(annotation.model_fields)
    return _keys_at(annotation.model_fields[names[0]].annotation, tuple(names[1:]))
