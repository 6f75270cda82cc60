"""Writing checkpoints and weights, and dropping the checkpoints that are no longer needed."""

from collections.abc import Iterable

from tacitflow.models.weights import BEST, LAST
from tacitflow.storage.uploads import Changes, UploadQueue
from tacitflow.trainer.run.checkpoints import Checkpoint
from tacitflow.trainer.run.folder import RunFolder, checkpoint_name


class Saver:
    """It lists the folder only once, so that a store that is down cannot hold it up."""

    def __init__(self, uploads: UploadQueue, landmarks: Iterable[int] = ()) -> None:
        self.uploads, self.landmarks = uploads, set(landmarks)
        self.steps = set(RunFolder(uploads.folder).checkpoint_steps())

    def save(self, checkpoint: Checkpoint, recent: int) -> None:
        """Those that are recent, the best or a landmark stay. Any of a later step is damaged, and does not count."""
        state = checkpoint.state
        earlier = sorted(step for step in self.steps | {state.step} if step <= state.step)
        dropped = set(earlier[:-recent]) - {state.best_step, *self.landmarks}
        changes: Changes = {checkpoint_name(state.step): checkpoint.encode()}
        self.uploads.send(changes | weights_files(checkpoint) | dict.fromkeys(map(checkpoint_name, dropped)))
        self.steps = (self.steps | {state.step}) - dropped


def weights_files(checkpoint: Checkpoint) -> Changes:
    state = checkpoint.state
    names = [BEST, LAST] if state.best_step in (state.step, None) else [LAST]
    return dict.fromkeys(names, checkpoint.result.encode(step=state.step))
