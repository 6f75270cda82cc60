"""TensorBoard's event files. torch's writer has a thread, in which a full disk would end as a stray traceback."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from tacitflow.formats.frames import encode_picture

FILE_BYTES = 8 << 20  # a store cannot append, so each upload repeats the whole of the current file


class Events:
    def __init__(self, folder: Path, first_step: int) -> None:
        """TensorBoard will drop what earlier files hold from `first_step` on."""
        self.folder = folder
        self._new_file()
        self._write(step=first_step, session_log={"status": event_pb2.SessionLog.START})

    def numbers(self, step: int, values: dict[str, float]) -> None:
        self._write(step=step, summary={"value": [{"tag": tag, "simple_value": each} for tag, each in values.items()]})

    def picture(self, step: int, tag: str, picture: np.ndarray) -> None:
        (height, width, colours), content = picture.shape, encode_picture(".png", picture)
        image = summary_pb2.Summary.Image(height=height, width=width, colorspace=colours, encoded_image_string=content)
        self._write(step=step, summary={"value": [{"tag": tag, "image": image}]})

    def text(self, step: int, tag: str, markdown: str) -> None:
        tensor = {"dtype": "DT_STRING", "string_val": [markdown.encode(errors="replace")]}
        value = {"tag": tag, "metadata": {"plugin_data": {"plugin_name": "text"}}, "tensor": tensor}
        self._write(step=step, summary={"value": [value]})

    def _new_file(self) -> None:
        self.path = self.folder / f"events.out.tfevents.{time.time():.6f}"  # files are read in the order of their names
        self._write(file_version="brain.Event:2")

    def _write(self, **fields: Any) -> None:
        with self.path.open("ab") as file:
            RecordWriter(file).write(event_pb2.Event(wall_time=time.time(), **fields).SerializeToString())
        if self.path.stat().st_size > FILE_BYTES:
            self._new_file()
