"""The manual's commands, run page by page on small generated inputs; and its links."""

import argparse
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.clips import panning, write_frames, write_mp4
from tests.datasets.test_pair_lists import write_labelled
from tests.support import REPO, options

PAGES = {path.name: path for path in (REPO / "README.md", *sorted(REPO.glob("docs/*.md")))}
SMALLER = {  # what the manual says, and what is run in its place
    "/datasets": "data",
    "--minutes 10": "--steps 1",
    "--nproc 8": "--nproc 2",
    "--nnodes 2 --nproc-per-node 8": "--nnodes 1 --nproc-per-node 2",
    "HOST:29400": "127.0.0.1:0",
    "accumulate=4": "accumulate=1",
    "--size 256x832": "--size 64x64",
    "epoch_num=250": "epoch_num=4",
}
BRIEF = ["--DEBUG", *options("train.epoch_size=1", "train.workers=0", "train.val_epoch_size=9", "train.valid_size=1")]
BRIEF += options("train.save_iter=99", "data.test_shape=[64,64]")
BRIEF += options("data.train_shape=[64,64]", "data.data_aug.para_crop=[64,64]")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").replace("&&", "\n").splitlines()
    return [shlex.join(shlex.split(line, comments=True)) for line in lines]


@pytest.fixture
def inputs(tmp_path):
    frames = panning(3, (64, 192))
    write_mp4(tmp_path / "clip.mp4", frames[..., :96, :])
    stack = np.broadcast_to(frames[:, None, None, :, :64, 0], (3, 2, 2, 64, 64)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "cells.tif", stack, imagej=True, metadata={"axes": "TZCYX"})
    cv2.imwrite(str(tmp_path / "roi.png"), 255 * np.tri(64, dtype=np.uint8))
    (tmp_path / "points.csv").write_text("x,y\n20,30\n40,12\n")
    write_frames(tmp_path / "piv", panning(4, (64, 64))[..., 0])
    write_frames(tmp_path / "speckle", frames[:2, :, :64, 0])
    (tmp_path / "radar").mkdir()
    for minute, frame in zip((50, 55), frames[:, :, :64, 0], strict=False):
        Image.fromarray(np.where(np.tri(64, k=40), frame // 2, 255).astype(np.uint8)).convert("P").save(
            tmp_path / f"radar/rain_20{minute}.gif", optimize=False
        )
    write_labelled(tmp_path / "labels", 2, (64, 64)).rename(tmp_path / "labels/train.csv")
    shutil.copy(tmp_path / "labels/train.csv", tmp_path / "labels/test.csv")
    (tmp_path / "videos").mkdir()
    for number in range(2):
        write_mp4(tmp_path / f"videos/{number}.mp4", panning(60, (32, 32), (1, number)))
    for folder, names in {
        "kitti_raw/2011_09_26/2011_09_26_drive_0002_sync/image_02/data": "{:010d}.png",
        "kitti2015/training/image_2": ["000000_00.png", "000000_01.png", "000000_02.png"],
        "kitti2015/testing/image_2": ["000000_09.png", "000000_10.png", "000000_11.png"],
        "sintel/training/clean/alley_1": "frame_{:04d}.png",
    }.items():
        write_frames(tmp_path / "data" / folder, frames, names)
    return frames


class Reader:
    """Types a page's commands. RUN is the last run that was started; where there is none, a short one is made."""

    def __init__(self, command, process):
        self.command, self.process, self.run = command, process, None

    def type(self, line):
        for shown, smaller in SMALLER.items():
            line = line.replace(shown, smaller)
        if "RUN" in line and not self.run:
            self.type("tacitflow -c base_kitti")
        launcher, words = re.split(r"(?:-m )?tacitflow |python main.py ", line, maxsplit=1)
        words = [str(self.run) if word in ("RUN", "RUN2") else word for word in shlex.split(words)]
        launcher = ["-m", "torch.distributed.run", *launcher.split()[1:]] if launcher else []
        if words[0] == "segment":
            words += ["--segmenter", "classical"]
        elif words[0] == "-c":
            words += [
                *BRIEF,
                *options("train.batch_size=2" if re.search("nproc|base_", line) else "train.batch_size=1"),
            ]
            words += options("model.iterations=2") if re.search("raft|smurf(?!.*pwclite)", line) else []
        result = self.process(*words, launcher=launcher) if launcher else self.command(*words)
        assert result.code == 0, line + "\n" + result.err
        if words[0] in ("-c", "fit") and "--dry-run" not in words and not launcher:
            self.run = result.folder


class Parsed(Exception):
    pass


def check_benchmark(words, monkeypatch):
    """They take minutes, so each only reads its flags."""

    def stop(parser, *arguments):
        _, rest = parse(parser, *arguments)
        assert not rest or "Other flags" in parser.epilog
        raise Parsed

    parse = argparse.ArgumentParser.parse_known_args
    with monkeypatch.context() as patch:
        patch.setattr(argparse.ArgumentParser, "parse_known_args", stop)
        patch.setattr(sys, "argv", words)
        patch.syspath_prepend(REPO / "benchmarks")
        with pytest.raises(Parsed):
            runpy.run_path(str(REPO / words[0]), run_name="__main__")


# The plug-in guide needs its own files, and is run by cli/test_plugins.py.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if (commands(page) or blocks(page, "python")) and page != "extending.md"]
)
def test_the_commands_work(page, inputs, forked, process, bucket, monkeypatch):
    reader = Reader(forked, process)
    for name, content in re.findall(r"`(\w+\.json)`:\s+```json\n(.*?)```", PAGES[page].read_text(), re.DOTALL):
        Path(name).write_text(content)
    for line in commands(page):
        match line.split():
            case ["make", target]:
                subprocess.run(["make", "--dry-run", "-C", REPO, target], check=True, capture_output=True)
            case ["pip", "install", extra]:
                extras = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["optional-dependencies"]
                assert extra.strip("'.[]") in extras
            case [".", ".venv/bin/activate"]:
                pass
            case ["benchmarks/gpu.sh"]:
                subprocess.run(["bash", "-n", REPO / line], check=True)
            case ["python", script, *_] if script.startswith("benchmarks/"):
                check_benchmark(shlex.split(line)[1:], monkeypatch)
            case _:
                reader.type(line.replace("s3://bucket", bucket))
    names = {"frame1": inputs[0], "frame2": inputs[1]}
    monkeypatch.setenv("MPLBACKEND", "agg")
    for code in blocks(page, "python"):
        exec(code.replace("RUN", str(reader.run)).replace("minutes=10", "steps=1"), names)
        if figure := re.search(r'savefig\("(.*)"', code):
            assert cv2.imread(figure[1]).std() > 5
        else:
            assert names["flow"].shape == (64, 192, 2)


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / (name or page)
        assert target.is_file(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], name
