"""Writing checkpoints and weights, and dropping the checkpoints that are no longer needed.

No weights are replaced unless they have been shown to be worse, or are kept under another name.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from tacitflow import storage
from tacitflow.formats.tensor_files import DamagedFile, decode_tensors
from tacitflow.models.weights import BEST, LAST, Weights
from tacitflow.storage.uploads import Changes, UploadQueue
from tacitflow.trainer.run.checkpoints import Checkpoint, RunState, read_checkpoint
from tacitflow.trainer.run.folder import RunFolder, checkpoint_name, kept_name
from tacitflow.utils.errors import InputError


class Saver:
    """It lists the folder only once, so that a store that is down cannot hold it up."""

    def __init__(self, uploads: UploadQueue, landmarks: Iterable[int] = (), best: bytes | None = None) -> None:
        self.uploads, self.landmarks = uploads, set(landmarks)
        self.steps = set(RunFolder(uploads.folder).checkpoint_steps())
        self.best = self._written = best  # the file of the best weights, once there has been a validation

    def save(self, checkpoint: Checkpoint, recent: int) -> None:
        """Those that are recent, the best or a landmark stay. Any of a later step is damaged, and does not count."""
        state, last = checkpoint.state, _last_file(checkpoint)
        earlier = sorted(step for step in self.steps | {state.step} if step <= state.step)
        dropped = set(earlier[:-recent]) - {state.best_step, *state.earlier_best_steps, *self.landmarks}
        changes: Changes = {checkpoint_name(state.step): checkpoint.encode(), LAST: last}
        if self.best is None or self.best is not self._written:
            changes[BEST], self._written = self.best or last, self.best
        self.uploads.send(changes | dict.fromkeys(map(checkpoint_name, dropped)))
        self.steps = (self.steps | {state.step}) - dropped


def best_file(weights: Weights, state: RunState) -> bytes:
    score = {"value": state.best_score, "metric": state.best_metric, "pairs": state.best_pairs}
    return weights.encode(step=state.best_step, score=score)


def _last_file(checkpoint: Checkpoint) -> bytes:
    return checkpoint.result.encode(step=checkpoint.state.step, score=None)


class _Stored(NamedTuple):
    content: bytes
    step: int
    description: dict[str, Any]


def _stored(url: str) -> _Stored | None:
    """A weights file, unless it is absent or damaged."""
    try:
        content = storage.read(url) if storage.is_file(url) else b""
        description = decode_tensors(content, url)[1]
    except DamagedFile:
        return None
    return _Stored(content, description.get("step", 0), description)


def check_unsaved(folder: RunFolder) -> None:
    """A run without a checkpoint starts again. Weights are written after their checkpoint, so it must have none."""
    for name in (LAST, BEST):
        if (weights := _stored(folder.path(name))) and weights.step:
            raise InputError(
                f"{folder.url} has the weights of step {weights.step:,}, but no checkpoint to go on from; "
                f"restore its checkpoints folder, or start a new run from those weights with -m {folder.path(name)}."
            )


class Resumed(NamedTuple):
    state: RunState
    best: bytes | None
    repairs: Changes


def resumed(folder: RunFolder, checkpoint: Checkpoint) -> Resumed:
    """The weights files are behind the checkpoint after a kill, and ahead of it if later checkpoints were lost."""
    last, best = _stored(folder.path(LAST)), _stored(folder.path(BEST))
    state, content = _best(folder, checkpoint.state, best)
    repairs: Changes = {}
    if last and last.step > state.step:
        repairs[kept_name(LAST, last.step)] = last.content
    if not last or last.step != state.step:
        repairs[LAST] = _last_file(checkpoint)
    if not best or best.content is not content:
        repairs[BEST] = content or _last_file(checkpoint)
    return Resumed(state, content, repairs)


def _best(folder: RunFolder, state: RunState, stored: _Stored | None) -> tuple[RunState, bytes | None]:
    """The later of the checkpoint's best weights and the stored ones. Earlier releases stored no score with them."""
    if stored and stored.step == state.best_step:
        return state, stored.content
    if state.best_step in folder.checkpoint_steps() and not (stored and stored.step > state.best_step):
        try:
            return state, best_file(read_checkpoint(folder.checkpoint_url(state.best_step)).result, state)
        except DamagedFile:
            pass
    score = stored.description.get("score", {} if stored.step > state.step else None) if stored else None
    known: dict[str, Any] = {f"best_{key}": (score or {}).get(key) for key in ("metric", "pairs")}
    if not stored or score is None:
        return replace(state, best_step=None, best_score=None, **known), None
    return replace(state, best_step=stored.step, best_score=score.get("value"), **known), stored.content
