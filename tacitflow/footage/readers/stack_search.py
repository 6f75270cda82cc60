"""Stacks among the files of a search: each recording once, and no stray array."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tacitflow import storage
from tacitflow.footage.clip import Clip
from tacitflow.footage.planes import Planes
from tacitflow.footage.readers.arrays.npy import may_be_footage
from tacitflow.footage.readers.stack import Stack, open_stacks
from tacitflow.utils.errors import InputError

log = logging.getLogger(__name__)

ARRAYS_TRIED = 8  # of those beside other footage, to see whether a warning is due


class Stacks:
    """Opens each recording once, whichever of its files are asked for.

    `as_frames` settles that 3 or 4 planes, which may be either, are time steps and not colours.
    """

    def __init__(self, planes: Planes, as_frames: bool = False) -> None:
        self._planes, self._as_frames = planes, as_frames
        self._opened: dict[str, list[Stack]] = {}
        self._given: set[Stack] = set()

    def is_one_image(self, url: str) -> bool:
        return all(len(stack) == 1 for stack in self._open(url))

    def clips(self, url: str) -> list[Stack]:
        """Those that no other file has given."""
        fresh = [stack for stack in self._open(url) if stack not in self._given]
        self._given.update(fresh)
        return fresh

    def report(self, clips: Sequence[Clip]) -> None:
        """Say what was left out, and where 3 or 4 planes may be either colours or time steps."""
        stacks = list(dict.fromkeys(stack for own in self._opened.values() for stack in own))
        for note in [note for stack in stacks for note in stack.series.notes][:3]:
            log.warning("%s", note)
        if not (doubtful := [stack for stack in stacks if stack.doubtful]):
            return
        first = doubtful[0]
        doubt = (
            f"{first.url} may be one colour image or {first.series.parts[0].shape[0]} grey frames; "
            "say which with --axes SYX or --axes TYX."
        )
        if all(len(clip) == 1 for clip in clips) or sum(len(stack) > 1 for stack in doubtful) > 1:
            raise InputError(doubt)
        if len(first) == 1:
            log.warning("%s It is read as a colour image.", doubt)

    def _open(self, url: str) -> list[Stack]:
        if url not in self._opened:
            found = open_stacks(url, self._planes)
            if self._as_frames and any(stack.doubtful and len(stack) == 1 for stack in found):
                found = open_stacks(url, self._planes.model_copy(update={"axes": "TYX"}))
                doubt = f"{url} is read as {len(found[0])} grey frames; if it is one colour image, add --axes SYX."
                found[0].series = replace(found[0].series, notes=[*found[0].series.notes, doubt])
            earlier = [stack for file in {stack.url for stack in found} for stack in self._opened.get(file, ())]
            known = {stack.url for stack in earlier}  # a companion file also describes those
            fresh = [stack for stack in found if stack.url not in known]
            self._opened |= {file: fresh for stack in fresh for file in stack.series.files}
            self._opened[url] = [*dict.fromkeys(earlier), *fresh]
        return self._opened[url]


def without_stray_arrays(urls: Sequence[str], has_other_footage: bool) -> list[str]:
    """Of what a folder or a pattern gave. Arrays beside other footage are mostly results, masks or calibration."""
    arrays = [url for url in urls if storage.suffix(url) == ".npy"]
    if not has_other_footage:
        return [url for url in urls if storage.suffix(url) != ".npy" or may_be_footage(url)]
    for url in arrays[:ARRAYS_TRIED]:
        with suppress(InputError):
            if may_be_footage(url):
                log.warning("Arrays beside other footage, such as %s, are read only if you name them.", url)
                break
    return [url for url in urls if storage.suffix(url) != ".npy"]
