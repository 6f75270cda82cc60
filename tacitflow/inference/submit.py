"""Flow for the benchmarks' test frames, laid out as their sites want it."""

import io
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass

from tacitflow import storage
from tacitflow.datasets.pairs import FilePair
from tacitflow.datasets.sets import Benchmark
from tacitflow.datasets.sources import kitti, sintel
from tacitflow.datasets.sources.layouts import Finder
from tacitflow.formats.flow_files import encode_flow, write_flow
from tacitflow.inference.evaluate import Estimate

FULL_SIZES: dict[Benchmark, int] = {"kitti2015": 200, "kitti2012": 195, "sintel": 2 * 552}


@dataclass(frozen=True)
class Submission:
    benchmark: Benchmark
    url: str  # a zip for KITTI, a folder for Sintel
    files: dict[str, FilePair]  # by name within it

    @property
    def urls(self) -> list[str]:
        return [storage.join(self.url, name) for name in self.files] if self.benchmark == "sintel" else [self.url]

    def write(self, estimate: Estimate, advance: Callable[[], None]) -> None:
        if self.benchmark == "sintel":
            for name, pair in self.files.items():
                write_flow(storage.join(self.url, name), estimate(*pair.frames()))
                advance()
            return
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, pair in self.files.items():
                archive.writestr(name, encode_flow(name, estimate(*pair.frames())))
                advance()
        storage.write(self.url, content.getvalue())


def find_submissions(root: str, out: str) -> list[Submission]:
    """One for each benchmark whose test frames are under `root`."""
    finder = Finder(root)

    def kitti_files(year: Benchmark, folder: str) -> dict[str, FilePair]:
        pairs = [pair for found in finder.roots(year) for pair in kitti.benchmark_pairs(found, "testing")]
        # Of two copies the first wins, so that kitti2012 goes before kitti2012_grey.
        return dict(sorted({folder + storage.name(pair.first).lower(): pair for pair in reversed(pairs)}.items()))

    sintel_files = {}
    for found in finder.roots("sintel"):
        for render in ("clean", "final"):
            for pair in sintel.render_pairs(found, render, split="test"):
                scene, number = storage.name(storage.parent(pair.first)), re.findall(r"\d+", pair.first)[-1]
                sintel_files[f"{render}/{scene}/frame{int(number):04d}.flo"] = pair
    submissions = [
        Submission("kitti2015", storage.join(out, "kitti2015.zip"), kitti_files("kitti2015", "flow/")),
        Submission("kitti2012", storage.join(out, "kitti2012.zip"), kitti_files("kitti2012", "")),
        Submission("sintel", storage.join(out, "sintel"), sintel_files),
    ]
    return [submission for submission in submissions if submission.files]
