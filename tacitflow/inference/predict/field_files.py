"""The formats that are written once all of a clip's fields are known: NetCDF, tables of vectors, and the mean."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import tifffile

from tacitflow import storage
from tacitflow.footage.continuity import Kind
from tacitflow.inference.predict.hyperstack import stack_description
from tacitflow.inference.predict.outputs import Output, Result, Target
from tacitflow.inference.predict.quantities import MEANINGS, Quantities
from tacitflow.inference.predict.records import Records


class _Recorded(Output):
    """The fields wait in a draft."""

    measured = holds_fields = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.quantities = Quantities(target)

    def open(self, drafts: Path, finished: int) -> int:
        self.records = Records(drafts / type(self).__name__, self.quantities.shape, "<f4")
        return min(self.records.count(), finished)

    def write(self, result: Result) -> None:
        self.records.write(result.index, self.quantities.planes(result))

    def publish(self, kinds: Sequence[Kind]) -> None:
        draft = self.records.path.with_suffix(".whole")
        self.write_file(draft, kinds)
        storage.move_in(draft, self.url)

    def write_file(self, path: Path, kinds: Sequence[Kind]) -> None:
        raise NotImplementedError

    def fields(self, kinds: Sequence[Kind]) -> Iterator[np.ndarray]:
        """The flow across a cut means nothing, so it is unknown."""
        records = zip(self.records.read(len(kinds)), kinds, strict=True)
        return (np.full_like(record, np.nan) if kind == "cut" else record for record, kind in records)


class NetCdf(_Recorded):
    suffixes, name = (".nc",), "flow"

    def write_file(self, path: Path, kinds: Sequence[Kind]) -> None:
        import netCDF4  # slow to import

        try:
            with netCDF4.Dataset(path, "w") as file:
                self._fill(file, kinds)
        except RuntimeError as error:  # its word for a failed write
            raise OSError(f"{error}; the disk may be full") from error

    def _fill(self, file: Any, kinds: Sequence[Kind]) -> None:
        def add(name: str, axes: tuple[str, ...], values: Any, dtype: str = "f4", **notes: str) -> Any:
            variable = file.createVariable(name, dtype, axes, fill_value=np.nan if len(axes) > 1 else False)
            variable.setncatts(notes)
            if values is not None:
                variable[:] = values
            return variable

        target, own, starts = self.target, self.quantities, self.target.starts[: len(kinds)]
        file.setncatts(_attributes(target))
        for axis, length in zip(("time", "y", "x"), (len(starts), *own.shape[1:]), strict=True):
            file.createDimension(axis, length)
        times, unit, meaning = _times(target, starts)
        add("time", ("time",), times, "f8", units=unit, long_name=meaning, axis="T")
        direction = "up from the bottom row" if target.options.y_up else "down from the top row"
        add("y", ("y",), own.y, "f8", units=own.length, long_name=f"y, {direction}", axis="Y")
        add("x", ("x",), own.x, "f8", units=own.length, long_name="x, from the left column", axis="X")
        add("frame", ("time",), starts, "i4", long_name="place of the frame in the footage, from 0")
        kind = "velocity" if target.options.reference is None else "displacement"
        meanings = MEANINGS | {"u": f"{kind} along x", "v": f"{kind} along y"}
        series = [
            add(name, ("time", "y", "x"), None, units=unit, long_name=meanings.get(name, name))
            for name, unit in own.units.items()
        ]
        for index, record in enumerate(self.fields(kinds)):
            for variable, plane in zip(series, record, strict=True):
                variable[index] = plane
        if target.options.mean:
            for (name, unit), plane in zip(own.mean_units.items(), own.mean(self.fields(kinds)), strict=True):
                add(f"{name}_mean" if name in own.units else name, ("y", "x"), plane, units=unit)


def _attributes(target: Target) -> dict[str, str | int]:
    options = target.options
    numbers = {"reference_frame": options.reference, "grid_px": options.grid, "stride": options.stride}
    numbers["derivative_window_px"] = options.window if options.derive else None
    own = {"footage": storage.name(target.clip.url).partition("?")[0], "y_axis": "up" if options.y_up else "down"}
    texts = {name: text.encode(errors="replace").decode() for name, text in {**options.provenance, **own}.items()}
    return {**texts, **{name: number for name, number in numbers.items() if number is not None}}


def _times(target: Target, starts: Sequence[int]) -> tuple[Sequence[float], str, str]:
    assert target.units
    if target.clip.double_frames:
        return range(len(starts)), "1", "number of the pair"
    which = "pair's first frame" if target.options.reference is None else "frame"
    return list(map(target.units.time, starts)), "s" if target.units.timed else "frame", f"time of the {which}"


def write_vectors(file: IO[str], own: Quantities, planes: np.ndarray, more: Iterable[float], separator: str) -> None:
    """A row for each point of the grid: x, y, the planes' values, and `more`."""
    columns = [*np.meshgrid(own.x, own.y), *planes, *(np.full(planes.shape[1:], value, float) for value in more)]
    np.savetxt(file, np.column_stack([column.ravel() for column in columns]), "%.7g", separator)


def text_header(own: Quantities, units: Mapping[str, str]) -> str:
    """As OpenPIV's files begin; then the units."""
    units = {"x": own.length, "y": own.length, **units}
    return "".join("# " + "\t".join(line) + "\n" for line in (units.keys(), units.values()))


class VectorTable(_Recorded):
    suffixes, name = (".csv",), "vectors"

    def write_file(self, path: Path, kinds: Sequence[Kind]) -> None:
        own, units = self.quantities, self.target.units
        assert units
        with path.open("w", newline="") as file:
            file.write(",".join(["x", "y", *own.units, "frame", *["time_s"] * units.timed]) + "\n")
            for start, planes in zip(self.target.starts, self.fields(kinds), strict=False):
                write_vectors(file, own, planes, [start, *[units.time(start)] * units.timed], ",")


class MeanTable(_Recorded):
    suffixes, name = (".csv",), "mean"

    def write_file(self, path: Path, kinds: Sequence[Kind]) -> None:
        own, is_csv = self.quantities, self.suffixes == (".csv",)
        with path.open("w", newline="") as file:
            file.write(",".join(["x", "y", *own.mean_units]) + "\n" if is_csv else text_header(own, own.mean_units))
            write_vectors(file, own, own.mean(self.fields(kinds)), (), "," if is_csv else "\t")


class MeanText(MeanTable):
    suffixes = (".txt",)


class MeanStack(_Recorded):
    suffixes, name = (".tif",), "mean"

    def write_file(self, path: Path, kinds: Sequence[Kind]) -> None:
        own = self.quantities
        described = stack_description(own, own.mean_units, 1)
        tifffile.imwrite(path, own.mean(self.fields(kinds))[None], imagej=True, **described)
