"""The table of speeds: a row for each pair or, with a label image, for each pair and label."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tacitflow import storage
from tacitflow.footage.continuity import Kind
from tacitflow.formats.tables import as_text
from tacitflow.inference.predict.outputs import Output, Result, Target
from tacitflow.inference.predict.records import Records
from tacitflow.inference.predict.statistics import figures_by_group

FIGURES = ("mean_speed", "median_speed", "p95_speed", "mean_u", "mean_v")


class Speeds(Output):
    suffixes, name, measured = (".csv",), "speed", True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        assert target.units
        self.units, options, unit = target.units, target.options, target.units.speed.replace("/", "_per_")
        self.labels = np.asarray(target.clip.masks.label_values if target.clip.masks else (), np.int64)
        self.columns = [f"{name}_{unit}" for name in FIGURES]
        if options.reference is not None:
            self.columns = [column.replace("speed", "displacement") for column in self.columns]
        self.columns += ["occluded_share"] * options.occlusion + [f"mean_uncertainty_{unit}"] * options.uncertainty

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
        factors = self.units.to_velocity(result.start)
        others = [] if result.occluded is None else [result.occluded[known]]
        others += [] if result.uncertainty is None else [result.uncertainty[known] * np.abs(factors).mean()]
        figures = figures_by_group(result.flows[0][known] * factors, others, groups[known], count)
        self.rows.write(result.index, np.column_stack([present, figures]))

    def publish(self, kinds: Sequence[Kind]) -> None:
        draft, timed = self.rows.path.with_name("table"), self.units.timed
        labels: list[list[str]] = [[]]
        if len(self.labels) and (masks := self.target.clip.masks):
            labels = [[masks.label_name(label)] for label in masks.label_values]
        with draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["frame", "name", *["time_s"] * timed, *["label"] * len(labels[0]), *self.columns, "note"])
            for start, kind, rows in zip(self.target.starts, kinds, self.rows.read(len(kinds)), strict=False):
                pair = [start, as_text(self.target.clip.frame_name(start))]
                pair += [f"{self.units.time(start):.9g}"] * timed
                for label, (present, *figures) in zip(labels, rows.tolist(), strict=True):
                    note = "absent" if not present else "no data" if np.isnan(figures[0]) else kind
                    cells = [f"{figure:.6g}" if note in ("motion", "repeat") else "" for figure in figures]
                    writer.writerow([*pair, *label, *cells, "" if note == "motion" else note])
        storage.move_in(draft, self.url)
