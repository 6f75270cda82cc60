"""The container of our weights and checkpoints: safetensors, with a versioned JSON description in its header."""

import hashlib
import json
import re
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from tacitflow.utils.errors import InputError

FORMAT_VERSION = 2
HEADER_KEY = "tacitflow"
_HEADER_LENGTH = 8  # bytes, which give the length of the header
_BLANK = b"0" * 64  # stands in the checksum's place while it is taken
_CHECKSUM = re.compile(rb'\\"sha256\\": \\"(.{64})', re.DOTALL)  # JSON, within the header's JSON


class DamagedFile(InputError):
    """It could be read, but is not as it was written."""


def encode_tensors(tensors: dict[str, Tensor], description: dict[str, Any]) -> bytes:
    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    header = {"format_version": FORMAT_VERSION, "sha256": _BLANK.decode()} | description
    content = safetensors.torch.save(copies, {HEADER_KEY: json.dumps(header)})
    return content.replace(_BLANK, _digest(content), 1)


def decode_tensors(content: bytes, name: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the description in a file called `name`. Weights from earlier releases have no checksum."""
    end = _header_end(content)
    if (stated := _CHECKSUM.search(content, 0, end)) and stated[1] != _digest(content.replace(stated[1], _BLANK, 1)):
        raise DamagedFile(f"{name} is cut off or damaged: it does not match its checksum.")
    tensors = bare_tensors(content, name)
    try:
        description = json.loads(json.loads(content[_HEADER_LENGTH:end])["__metadata__"][HEADER_KEY])
        version = int(description["format_version"])
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedFile(f"{name} is damaged or was not written by tacitflow: it names no architecture.") from error
    if not stated and any(re.fullmatch("[0-9a-f]{64}", str(value)) for value in description.values()):
        raise DamagedFile(f"{name} is damaged: its checksum has lost its name.")
    if version > FORMAT_VERSION:
        raise InputError(f"{name} has format version {version}; upgrade tacitflow to open it.")
    return tensors, description


def is_ours(content: bytes) -> bool:
    """Whether the header has our key or our checksum. Either will do, since damage may have taken the other."""
    header = content[: _header_end(content)]
    return f'"{HEADER_KEY}":'.encode() in header or bool(_CHECKSUM.search(header))


def bare_tensors(content: bytes, name: str) -> dict[str, Tensor]:
    """The tensors in any safetensors file, whoever wrote it."""
    try:
        return safetensors.torch.load(content)
    except safetensors.SafetensorError as error:
        raise DamagedFile(f"{name} is cut off or damaged, or is not a weights file.") from error


def _header_end(content: bytes) -> int:
    return min(_HEADER_LENGTH + int.from_bytes(content[:_HEADER_LENGTH], "little"), len(content))


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
