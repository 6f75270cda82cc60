"""The table of speeds: a row for each pair or, with a label image, for each pair and label."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tacitflow import storage
from tacitflow.formats.tables import as_text
from tacitflow.inference.predict.field_files import MeanTable, VectorTable, with_mean
from tacitflow.inference.predict.options import Options
from tacitflow.inference.predict.outputs import MEASURING, Note, Output, Result, Target
from tacitflow.inference.predict.records import Records
from tacitflow.inference.predict.statistics import figures_by_group

FIGURES = ("mean_speed", "median_speed", "p95_speed", "mean_u", "mean_v")


class Speeds(Output):
    suffixes, name, heeds = (".csv",), "speed", MEASURING
    measured = needs_valid = True

    @classmethod
    def writers(cls, options: Options, suffix: str | None) -> list[type[Output]]:
        return with_mean(VectorTable, MeanTable, options, suffix) if options.grid else [cls]

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        assert target.units
        self.units, options, unit = target.units, target.options, target.units.speed.replace("/", "_per_")
        self.labels = np.asarray(target.clip.masks.label_values if target.clip.masks else (), np.int64)
        self.columns = [f"{name}_{unit}" for name in FIGURES]
        if options.reference is not None:
            self.columns = [column.replace("speed", "displacement") for column in self.columns]
        self.columns += ["occluded_share"] * options.occlusion + [f"mean_uncertainty_{unit}"] * options.uncertainty
        self.columns += ["valid_share"]

    def open(self, drafts: Path, finished: int) -> int:
        """A row of the draft begins with whether its label is in the frame."""
        self.rows = Records(drafts / "figures", (len(self.labels) or 1, 1 + len(self.columns)), "<f8")
        return min(self.rows.count(), finished)

    def write(self, result: Result) -> None:
        known, count = np.isfinite(result.flows[0]).all(axis=-1), self.rows.shape[0]
        groups, present = np.zeros(known.shape, np.intp), np.ones(count, bool)
        if len(self.labels) and (masks := self.target.clip.masks):
            reference = self.target.options.reference
            labels = masks.labels(result.start if reference is None else reference)
            groups = np.searchsorted(self.labels, labels).clip(max=count - 1)
            labelled = self.labels[groups] == labels
            known, present = known & labelled, np.bincount(groups[labelled], minlength=count) > 0
        factors, valid = self.units.to_velocity(result.start), known & result.valid[0]
        others = [] if result.uncertainty is None else [result.uncertainty[valid] * np.abs(factors).mean()]
        figures = figures_by_group(result.flows[0][valid] * factors, others, groups[valid], count)
        sizes = np.bincount(groups[known], minlength=count)

        def share(marked: np.ndarray) -> np.ndarray:
            return np.bincount(groups[known], marked[known], count) / np.where(sizes, sizes, np.nan)

        figures = figures if result.occluded is None else np.insert(figures, len(FIGURES), share(result.occluded), 1)
        self.rows.write(result.index, np.column_stack([present, figures, share(valid)]))

    def publish(self, notes: Sequence[Note]) -> None:
        draft, timed = self.rows.path.with_name("table"), self.units.timed
        labels: list[list[str]] = [[]]
        if len(self.labels) and (masks := self.target.clip.masks):
            labels = [[masks.label_name(label)] for label in masks.label_values]
        with draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["frame", "name", *["time_s"] * timed, *["label"] * len(labels[0]), *self.columns, "note"])
            for start, note, rows in zip(self.target.starts, notes, self.rows.read(len(notes)), strict=False):
                pair = [start, as_text(self.target.clip.frame_name(start))]
                pair += [f"{self.units.time(start):.9g}"] * timed
                for label, (present, *figures) in zip(labels, rows.tolist(), strict=True):
                    cells = ["" if np.isnan(figure) else f"{figure:.6g}" for figure in figures]
                    writer.writerow([*pair, *label, *cells, _own_note(note, figures[-1]) if present else "absent"])
        storage.move_in(draft, self.url)


def _own_note(note: Note, valid_share: float) -> str:
    """Of a row, which may be empty although other labels of its pair are not."""
    if np.isnan(valid_share):
        return "no data"
    return note if valid_share or note not in ("", "repeat") else "no match"
