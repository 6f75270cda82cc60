"""What earlier releases have stored, brought to today's names as a file is opened. No other code knows the old ones."""

from typing import Any

from tacitflow.config.aliases import move, translate
from tacitflow.utils.errors import InputError

_FLAT_KEYS = {  # in `train`, and their places in `methods`
    "split_noise": "photometric.split_noise",
    "augment_input": "photometric.augment_input",
    "key_obj_cache": "key_objects.cache_size",
    "w_uncertainty": "uncertainty.weight",
    "self_supervision": "self_supervision",
    "multi_frame": "multi_frame",
    "collage": "collage",
}


def migrated_keys(values: dict[str, Any], source: str) -> dict[str, Any]:
    """A config or a part of one, such as the `model` section in a weights file."""
    values = translate(values, source, _FLAT_KEYS)
    if isinstance(model := values.get("model"), dict) and model.get("type", "tacit") == "tacit":
        move(values, "model.rival", "model.second_hypothesis", source)
        if "type" in model and model.keys() & {"generation", "size"}:  # today's `tacit` has neither key
            values["model"] = {"generation": 1, **model, "type": "earlier_tacit"}
    return values


def migrated_run(values: dict[str, Any], source: str) -> dict[str, Any]:
    """A run's `config.json`."""
    data = values.get("data")
    reads_footage = isinstance(data, dict) and data.get("type") in ("footage", "sets")
    has_old_planes = reads_footage and "lenient" not in (values["data"].get("planes") or ())

    def migrated(value: Any, key: str) -> Any:
        if isinstance(value, list):
            return [migrated(each, key) for each in value]
        if not isinstance(value, dict):
            # Only runs from before the third built-in model have the bare name, which then meant the second.
            return "builtin-2" if value == "builtin" and key in ("pretrained_model", "teacher") else value
        # Unless it was strict, a choice that a file lacks was passed over.
        was_lenient = key == "planes" and has_old_planes and not value.pop("strict", False)
        if was_lenient and any(value.get(name) is not None for name in ("channel", "z", "axes")):
            value["lenient"] = True
        return {name: migrated(each, name) for name, each in value.items()}

    return migrated(migrated_keys(values, source), "")


def check_new(value: Any, source: str, key: str = "") -> None:
    """Refuse, in a config that no run has stored, what only `migrated_run` may set."""
    if key == "planes" and isinstance(value, dict) and value.get("lenient"):
        raise InputError(f"{source}: planes.lenient is only for the stored runs of earlier releases; remove it.")
    for name, each in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        check_new(each, source, str(name))


def migrated_tensor_name(name: str) -> str:
    """In a checkpoint."""
    return "methods.key_" + name if name.startswith("objects.") else name
