"""The state dict in a file that `torch.save` wrote, read without running anything in it."""

import io
import warnings
from typing import Any

import torch
from torch import Tensor

from tacitflow.utils.errors import InputError

_USUAL_KEYS = ("state_dict", "model", "model_state_dict", "model_state")


class _Ignored:
    """Stands in for what a checkpoint holds beside its tensors."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


# Scores may be NumPy's, and training scripts save their arguments. Older versions of torch put a bound method into
# OneCycleLR's state, which brings the scheduler and its optimizer into the pickle.
_IGNORED = (
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *("numpy.dtype", "numpy.ndarray", "argparse.Namespace"),
    *(f"{module}.{name}" for module in ("pathlib", "pathlib._local") for name in ("PosixPath", "WindowsPath")),
    *("builtins.getattr", "builtins.dict", "torch.optim.lr_scheduler.OneCycleLR"),
    *("torch.optim.adam.Adam", "torch.optim.adamw.AdamW"),
)
_STAND_INS: list[Any] = [*((_Ignored, name) for name in _IGNORED), (lambda *_: {}, "collections.defaultdict")]


def is_torch_file(content: bytes) -> bool:
    """Whether `torch.save` wrote this, as a zip or in its older format."""
    return content.startswith((b"PK\x03\x04", b"\x80\x02\x8a\x0a"))


def read_state_dict(content: bytes, source: str) -> dict[str, Tensor]:
    """It may be saved alone, or in a dict beside other things."""
    try:
        with torch.serialization.safe_globals(_STAND_INS), warnings.catch_warnings(action="ignore"):
            saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:  # the unpickler passes on whatever a damaged file makes it raise
        raise InputError(
            f"{source} is cut off, or holds code or objects that a checkpoint should not; "
            "copy it again, or save the model's state_dict() alone."
        ) from error
    entries = saved if isinstance(saved, dict) else {}
    states = {key: entry for key, entry in entries.items() if _is_state_dict(entry)}
    found = [states[key] for key in _USUAL_KEYS if key in states][:1] or list(states.values()) or [entries]
    if len(found) > 1:
        raise InputError(f"{source} holds several state dicts ({', '.join(map(str, states))}); save one of them alone.")
    if not _is_state_dict(found[0]):
        raise InputError(f"{source} is not a checkpoint: it has no state_dict of tensors.")
    return {str(name): tensor.detach() for name, tensor in found[0].items()}


def _is_state_dict(entry: object) -> bool:
    return isinstance(entry, dict) and bool(entry) and all(isinstance(each, Tensor) for each in entry.values())
