"""From run folders to their report, which is one HTML page."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch

from tacitflow import storage
from tacitflow.config.checking import check_config
from tacitflow.datasets.pairs import source_files
from tacitflow.datasets.sets import PairSet, get_dataset, with_segments
from tacitflow.datasets.sources.held_back import FITTED
from tacitflow.inference.estimator import load
from tacitflow.inference.report import Run, render
from tacitflow.inference.verdict import verdict
from tacitflow.storage.clashes import check_outputs
from tacitflow.trainer.jobs.preflight import usable_validation
from tacitflow.trainer.jobs.published import published_figures
from tacitflow.trainer.run.folder import FIRST, METRICS, REPORT, RunFolder
from tacitflow.utils.errors import InputError

log = logging.getLogger(__name__)


def write_report(urls: Sequence[str], out: str, device: torch.device) -> list[Run]:
    folders = [RunFolder(storage.absolute(url)) for url in urls]
    if stranger := next((folder for folder in folders if not folder.holds_a_run()), None):
        raise InputError(f"{stranger.url} is not a run folder.")
    runs = [_read_run(folder, device) for folder in folders]
    check_outputs([out], (url for folder in folders for url in folder.files() if url != folder.path(REPORT)))
    try:
        pairs, notes, frames = _scored_pairs(runs[0])
    except InputError as error:
        pairs, frames, notes = None, [], [f"The run's frames are out of reach, so there are only curves: {error}"]
        log.warning("%s", notes[0])
    check_outputs([out], frames)
    storage.write(out, render(runs, pairs, notes, device).encode(errors="replace"))
    return runs


def _read_run(folder: RunFolder, device: torch.device) -> Run:
    config = check_config(folder.config_layers())
    content = storage.read(folder.path(METRICS)) if storage.is_file(folder.path(METRICS)) else b""
    try:
        lines = [json.loads(line) for line in content.splitlines(keepends=True) if line.endswith(b"\n")]
    except ValueError as error:
        raise InputError(f"{folder.path(METRICS)} is damaged: it must hold one JSON object a line.") from error
    first = load(folder.path(FIRST), device=device) if storage.is_file(folder.path(FIRST)) else None
    command, published = folder.record().get("command", []), published_figures(folder, config, lines)
    what, trained_on = (
        "The fit" if config.data.type == "footage" else "Training",
        any(f"val/{FITTED}/misfit" in line for line in lines),
    )
    said = verdict(lines, what, trained_on) if config.train.pretrained_model else None
    return Run(
        storage.name(folder.url), command, config, lines, first, load(folder.url, device=device), published, said
    )


def _scored_pairs(run: Run) -> tuple[PairSet, list[str], Iterable[str]]:
    """The set that picked the run's best weights, what is to be said of its data, and that data's frames."""
    data = with_segments(get_dataset(run.config.data), run.config.data)
    train = [each for each in data.train if each.pairs]
    if not train and not any(each.pairs for each in data.validation):
        raise InputError(f"there are none under {run.config.data.root}.")
    sets, warnings = usable_validation(data, train)
    scored = sets[0] if run.config.model.needs_segments else replace(sets[0], segments=None)
    notes = [f"Trained on {each.name}: {each.note}." for each in train if each.note] + warnings
    return scored, notes, (url for each in (*train, *sets) for url in source_files(each.pairs))
