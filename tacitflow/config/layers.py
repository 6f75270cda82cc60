"""A config before it is checked: JSON files, their parents and `--set` options, laid over each other."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tacitflow import storage
from tacitflow.config.migrations import check_new, migrated_run
from tacitflow.config.registry import TYPED_SECTIONS
from tacitflow.utils.errors import InputError

MAX_BYTES = 1 << 20
MAX_NESTING = 16
MAX_PARENTS = 16
MAX_DIGITS = 40
_PYTHONIC = re.compile(r"True|False|None|[-+.\deE]+|[\[({].*")  # other text that Python reads may well be a name

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the recipes inside the package; a checkout keeps them beside it.
SHIPPED = (_PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent) / "configs"


@dataclass(frozen=True)
class Layer:
    source: str  # a file or a command-line option, for messages
    values: dict[str, Any]


def read_layers(name: str) -> list[Layer]:
    """The file, URL or shipped config of that name, after its parents."""
    url = _locate(name, name, f"There is no config {name}")
    layers: list[Layer] = []
    while True:
        values = _read_object(url)
        if storage.name(url) == "config.json" and storage.is_file(storage.join(storage.parent(url), "run.json")):
            values = migrated_run(values, url)
        else:
            check_new(values, url)
        parent = values.pop("base_configs", None)
        layers.insert(0, Layer(url, values))
        if parent is None:
            return layers
        if not isinstance(parent, str):
            raise InputError(f"{url}: base_configs must be the name of one file.")
        beside = parent if "://" in parent else storage.join(storage.parent(url), parent)
        child, url = url, _locate(beside, parent, f"{url}: base_configs names {parent}, which is not beside it")
        if url in (layer.source for layer in layers):
            raise InputError(f"{child}: base_configs names {parent}, which makes the file its own parent.")
        if len(layers) > MAX_PARENTS:
            raise InputError(f"{child}: base_configs leads through more than {MAX_PARENTS} parents.")


def _locate(url: str, name: str, complaint: str) -> str:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.json"))}
    stem = name.removeprefix("configs/").removesuffix(".json")
    if storage.is_file(url):
        return storage.absolute(url)
    if stem in shipped:
        return shipped[stem].as_posix()
    raise InputError(f"{complaint}; the shipped configs are {', '.join(shipped)}.")


def _read_object(url: str) -> dict[str, Any]:
    content = storage.read(url, 0, MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{url} is larger than the 1 MiB that a config may take.")
    try:
        values = _parse(content, url)
    except json.JSONDecodeError as error:
        raise InputError(f"{url} is not JSON: {error.msg} (line {error.lineno}, column {error.colno}).") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{url} is not UTF-8 text; save it as UTF-8.") from error
    if not isinstance(values, dict):
        raise InputError(f"{url} must hold one JSON object.")
    return values


def _parse(text: str | bytes, source: str) -> Any:
    def without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, value in items:
            if key in values:
                raise InputError(f"{source}: the key '{key}' stands twice in one object; keep one.")
            values[key] = value
        return values

    def whole_number(digits: str) -> int:
        if len(digits) > MAX_DIGITS:
            raise InputError(f"{source}: a number has more than {MAX_DIGITS} digits.")
        return int(digits)

    def number(digits: str) -> float:
        value = float(digits)
        return int(value) if value.is_integer() and abs(value) < 2**53 else value  # 1e4 and 8.0 are counts too

    try:
        values = json.loads(text, object_pairs_hook=without_repeats, parse_int=whole_number, parse_float=number)
        if _nesting(values) <= MAX_NESTING:
            return values
    except RecursionError:
        pass
    raise InputError(f"{source} is nested deeper than the {MAX_NESTING} levels that a config may have.")


def _nesting(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_nesting, value.values() if isinstance(value, dict) else value), default=0)


def option_layer(option: str) -> Layer:
    """`--set key.path=value`. The value is JSON, or Python's way of writing the same, or else plain text."""
    key, equals, text = option.partition("=")
    if not equals or not all(key.split(".")) or key.count(".") >= MAX_NESTING:
        raise InputError(f"--set takes key.path=value, as in --set train.lr=1e-4, not '{option}'.")
    source = f"--set {key}"
    try:
        value = _parse(text, source)
    except json.JSONDecodeError:
        value = _parse(_as_json(text), source)
    layer = keyed_layer(source, {key.strip(): value})
    check_new(layer.values, source)
    return layer


def _as_json(text: str) -> str:
    try:
        return json.dumps(ast.literal_eval(text) if _PYTHONIC.fullmatch(text.strip()) else text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return json.dumps(text)


def keyed_layer(source: str, settings: dict[str, Any]) -> Layer:
    """A layer from dotted keys. A number in a key is a place in a list."""
    values: dict[str, Any] = {}
    for key, value in settings.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        values = merge(values, value)
    return Layer(source, values)


def flatten(layers: Sequence[Layer]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for layer in layers:
        values = merge(values, layer.values)
    return values


def merge(below: Any, above: Any, key: str = "") -> Any:
    """Objects merge key by key, and anything else is replaced.

    When a section's `type` changes, the inherited keys that the new type does not have are dropped, as are the
    old type's `own_keys`. When the scheduler's `module` changes, so are its parameters.
    """
    if isinstance(below, list) and isinstance(above, dict) and above and set(above) <= set(map(str, range(len(below)))):
        return [merge(item, above[str(place)]) if str(place) in above else item for place, item in enumerate(below)]
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    if key == "lr_scheduler" and above.get("module", below.get("module")) != below.get("module"):
        return above if "module" in below else below | above
    registry = TYPED_SECTIONS.get(key)
    if registry and "type" in above and below.get("type", registry.default) not in (above["type"], None):
        schema = registry.schemas.get(str(above["type"]))
        kept = set(schema.model_fields) if schema else set()
        earlier = registry.schemas.get(str(below.get("type")))
        kept -= set(getattr(earlier, "own_keys", ()))
        below = {name: value for name, value in below.items() if name in kept}
    return below | {name: merge(below.get(name), value, name) for name, value in above.items()}
