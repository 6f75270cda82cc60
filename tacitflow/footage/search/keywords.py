"""Footage as the Python interface takes it: paths or an array, with the commands' flags as keywords."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from pydantic import BaseModel, PositiveInt, ValidationError

from tacitflow.footage.clip import Clip
from tacitflow.footage.planes import Planes
from tacitflow.footage.readers.memory import ArrayClip
from tacitflow.footage.search.finding import find_footage
from tacitflow.footage.search.mask_files import with_masks
from tacitflow.footage.search.pairing import Pairing
from tacitflow.utils.errors import InputError, suggest

Path = str | os.PathLike[str]
AnyFootage = Path | Sequence[Path] | Sequence[np.ndarray] | np.ndarray | torch.Tensor
Keys = TypeVar("Keys", bound=BaseModel)

PLANES = Planes.model_fields.keys() - {"strict"}
FOR_ARRAYS = {"stride", "mask", "channel", "nodata"}


class _Others(BaseModel):
    stride: PositiveInt | None = None
    mask: str | None = None


class Reading(NamedTuple):
    """How footage is to be read and paired."""

    planes: Planes
    pairing: Pairing
    stride: int | None
    mask: str | None


def paths_or_array(footage: AnyFootage, keywords: Mapping[str, Any]) -> list[str] | np.ndarray:
    if isinstance(footage, str | os.PathLike):
        return [os.fspath(footage)]
    if isinstance(footage, Sequence) and footage and all(isinstance(each, str | os.PathLike) for each in footage):
        return [os.fspath(each) for each in footage]  # type: ignore[arg-type]
    if stray := keywords.keys() - FOR_ARRAYS:
        raise InputError(f"{min(stray)}= applies to files, and not to an array.")
    return footage.numpy(force=True) if isinstance(footage, torch.Tensor) else np.asarray(footage)


def reading_of(keywords: Mapping[str, Any]) -> Reading:
    known = PLANES | Pairing.model_fields.keys() | _Others.model_fields.keys()
    if stray := min(keywords.keys() - known, default=None):
        raise TypeError(f"There is no keyword '{stray}'; {suggest(stray, known)}")
    given = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in keywords.items()}

    def checked(kind: type[Keys], **more: Any) -> Keys:
        try:
            return kind.model_validate({key: value for key, value in given.items() if key in kind.model_fields} | more)
        except ValidationError as error:
            raise InputError(f"{error.errors()[0]['loc'][0]}= is wrong: {error.errors()[0]['msg'].lower()}.") from None

    others = checked(_Others)
    return Reading(checked(Planes, strict=True), checked(Pairing), others.stride, others.mask)


def open_clip(footage: AnyFootage, keywords: Mapping[str, Any]) -> tuple[Clip, int]:
    """The one clip, and the stride."""
    planes, pairing, stride, mask = reading_of(keywords)
    if isinstance(given := paths_or_array(footage, keywords), np.ndarray):
        clips: list[Clip] = [ArrayClip(given, planes)]
    else:
        clips, account = find_footage(given, planes, pairing, stride or 1, one_file=True, mask=mask)
        account.say()
    if len(clips) > 1:
        raise InputError(f"There are {len(clips)} clips, such as {clips[0].url}; give one at a time, or add join=True.")
    if not clips[0].starts(stride or 1):
        raise InputError(f"A stride of {stride} needs more frames in a row than {clips[0].url} has.")
    return with_masks(clips, mask, pairing.join)[0], stride or 1
