"""`--profile`: a trace of a few steps, for Perfetto or Chrome's viewer."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from torch.profiler import profile, schedule

from tacitflow import storage
from tacitflow.storage.uploads import UploadQueue
from tacitflow.trainer.run.folder import PROFILE

log = logging.getLogger(__name__)

SETTLING, TRACED = 5, 3  # steps


@contextmanager
def profiled(steps: range, uploads: UploadQueue) -> Iterator[Callable[[], None]]:
    """Gives what to call after each of these steps."""
    before = min(SETTLING, max(len(steps) - TRACED, 1), len(steps) - 1)
    name = f"{PROFILE}/step_{steps[before] + 1:08d}.json.gz"

    def save(profiler: profile) -> None:
        with TemporaryDirectory() as folder:
            profiler.export_chrome_trace(str(path := Path(folder, "trace.json.gz")))
            uploads.send({name: path.read_bytes()})
        log.info("Trace: %s", storage.join(uploads.folder, name))

    turns = schedule(wait=max(before - 1, 0), warmup=min(before, 1), active=TRACED, repeat=1)
    with profile(schedule=turns, on_trace_ready=save, record_shapes=True, acc_events=True) as profiler:
        yield profiler.step
