"""Readers of what `predict` writes."""

import csv

import av

from tacitflow.footage.no_data import has_data


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    """Everything below a folder, hidden or not: a file's bytes, a video's decoded frames, and None for a folder."""

    def content(path):
        if path.suffix != ".mp4":
            return path.read_bytes() if path.is_file() else None
        with av.open(str(path)) as video:
            return tuple((frame.time, frame.to_ndarray().tobytes()) for frame in video.decode(video=0))

    return {path.relative_to(folder).as_posix(): content(path) for path in folder.rglob("*")}


def trust_every_vector(monkeypatch):
    """For a flow that is made up, and so fits no frames."""
    for module in ("motion.pairs", "predict.results"):
        monkeypatch.setattr(f"tacitflow.inference.{module}.valid_pixels", lambda _, __, flow: has_data(flow))
