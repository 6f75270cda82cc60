"""What a run writes as it goes: `train.log`, `metrics.jsonl` and TensorBoard events."""

import json
import logging
import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from textwrap import indent

from tacitflow import storage
from tacitflow.config.stages import Config
from tacitflow.inference.pictures import Pictures
from tacitflow.storage.uploads import Changes, UploadQueue
from tacitflow.trainer.logs.loggers import Loggers
from tacitflow.trainer.run.folder import LOG, METRICS, RunFolder
from tacitflow.utils.console import log

UPLOAD_EVERY = 30  # seconds


class Records:
    """Appends to files in `local`: the run folder itself or, for a remote one, a copy that is uploaded."""

    def __init__(self, uploads: UploadQueue, local: Path, first_step: int, seconds: float, loggers: Loggers) -> None:
        from tacitflow.trainer.logs.events import Events  # slow to import, and only one rank of one command needs it

        self.uploads, self.local, self.events = uploads, local, Events(local, first_step)
        self.loggers, self.started = loggers, time.monotonic() - seconds
        self.uploaded: dict[Path, int] = {}
        self.uploaded_at = time.monotonic()

    def metrics(self, step: int, values: dict[str, float]) -> None:
        """A line of `metrics.jsonl`, and curves."""
        values = values | {"time/seconds": round(time.monotonic() - self.started, 3)}
        line = {name: value if math.isfinite(value) else None for name, value in values.items()}
        with (self.local / METRICS).open("a") as file:
            file.write(json.dumps({"step": step, **line, "time/unix": round(time.time(), 3)}) + "\n")
        self.loggers.call("metrics", step, values)
        self.events.numbers(step, values)
        if time.monotonic() - self.uploaded_at > UPLOAD_EVERY:
            self.upload()

    def pictures(self, step: int, group: str, pictures: Pictures) -> None:
        for name, picture in pictures.items():
            self.events.picture(step, tag := f"{group}/{name.replace(' ', '_')}", picture)
            self.loggers.call("picture", step, tag, picture)

    def upload(self) -> None:
        self.uploaded_at = time.monotonic()
        if storage.is_local(self.uploads.folder):
            return
        changes: Changes = {}
        for path in sorted(self.local.iterdir()):
            if self.uploaded.get(path) != path.stat().st_size:
                changes[path.name] = content = path.read_bytes()
                self.uploaded[path] = len(content)
        self.uploads.send(changes)


class _LogFile(logging.Handler):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))

    def note(self, level: str, message: str) -> None:
        """For the file alone."""
        self.handle(logging.makeLogRecord({"levelname": level, "msg": message}))

    def emit(self, record: logging.LogRecord) -> None:
        with self.path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(self.format(record) + "\n")


@contextmanager
def open_records(
    folder: RunFolder, config: Config, uploads: UploadQueue, step: int, validated: bool, warned: Sequence[str]
) -> Iterator[Records]:
    """Go on after `step`, dropping what an interrupted run recorded past it.

    Unless that step has been `validated`, its validation is dropped as well. What the user was `warned` of so far
    goes into the log.
    """

    def is_kept(line: bytes) -> bool:
        try:
            values = json.loads(line)
        except ValueError:  # cut off, or left blank by a power cut
            return False
        return values["step"] < step or (values["step"] == step and (validated or "loss" in values))

    with ExitStack() as stack:
        remote = not storage.is_local(folder.url)
        local = Path(stack.enter_context(tempfile.TemporaryDirectory()) if remote else folder.url)
        if remote and storage.is_file(folder.path(LOG)):
            (local / LOG).write_bytes(storage.read(folder.path(LOG)))
        earlier = storage.read(folder.path(METRICS)) if storage.is_file(folder.path(METRICS)) else b""
        kept = list(filter(is_kept, earlier.splitlines()))
        storage.write(str(local / METRICS), b"".join(line + b"\n" for line in kept))

        handler = _LogFile(local / LOG)
        log.addHandler(handler)
        stack.callback(log.removeHandler, handler)
        for warning in warned:
            handler.note("WARNING", warning)
        seconds = json.loads(kept[-1]).get("time/seconds", 0) if kept else 0
        records = Records(uploads, local, step + validated, seconds, Loggers(folder.url, config.to_dict(), step))
        records.events.text(step + validated, "config", indent(json.dumps(config.to_dict(), indent=2), "    "))
        stack.callback(records.upload)
        try:
            yield records
        except BaseException as error:
            handler.note("ERROR", f"{type(error).__name__}: {error}")
            records.loggers.call("finish", error)
            raise
        records.loggers.call("finish", None)
