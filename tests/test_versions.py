"""The main jobs from end to end, short enough for `make oldest` and `make newest` to run them on other versions."""

import os
import platform
import tomllib
from importlib.metadata import version

import numpy as np
import pytest
import tifffile
from packaging.requirements import Requirement
from packaging.version import Version

from tests.clips import all_frames, clips_of, panning, write_frames, write_mp4, write_video
from tests.support import REPO, options, step_lines

pytestmark = pytest.mark.versions

FRAMES = panning(4, (64, 80), step=(2, 1))


def test_the_installed_versions_are_those_that_were_asked_for(capsys):
    project = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
    python, *packages = map(Requirement, [f"python{project['requires-python']}", *project["dependencies"]])
    found = {python: platform.python_version(), **{package: version(package.name) for package in packages}}
    with capsys.disabled():
        print("\n" + ", ".join(f"{requirement.name} {number}" for requirement, number in found.items()))
    found[python] = found[python].rpartition(".")[0]
    asked = os.environ.get("TACITFLOW_VERSIONS")
    floors = {each: Version(bound.version) for each in found for bound in each.specifier if bound.operator == ">="}
    for requirement, number in found.items():
        if not requirement.marker or requirement.marker.evaluate():
            assert Version(number) >= floors[requirement], requirement
        floor = max(floors[each] for each in found if each.name == requirement.name)  # `make cluster` has Linux's
        if asked == "oldest":
            assert Version(Version(number).public) == floor, requirement
        elif asked == "newest" and requirement is python:
            assert Version(number) > floor, "conda-forge's pytorch-cpu came with the oldest Python"


@pytest.mark.slow
def test_a_recipe_runs_under_debug_and_resumes(command, tmp_path):
    frames = panning(3, (64, 192))
    write_frames(tmp_path / "data/kitti_raw/2011_09_26/2011_09_26_drive_0002_sync/image_02/data", frames, "{:010d}.png")
    write_frames(tmp_path / "data/kitti2015/training/image_2", frames, "000000_{:02d}.png")
    small = options("train.batch_size=1", "train.epoch_size=1", "train.workers=1", "train.valid_size=1")
    small += options("data.train_shape=[64,192]", "data.test_shape=[64,192]")
    folder = command("-c", REPO / "configs/base_kitti.json", "--DEBUG", *small).folder
    resumed = command("--resume", folder, *options("train.epoch_num=4")).folder
    steps, later = step_lines(folder), step_lines(resumed)
    assert max(later) > max(steps)
    assert np.isfinite([step["loss"] for step in (steps | later).values()]).all()


@pytest.mark.slow
def test_weights_fitted_to_videos_and_a_stack_find_their_motion(command, tmp_path):
    video = write_mp4(tmp_path / "clip.mp4", FRAMES)
    write_video(tmp_path / "old.mpg", FRAMES, "mpeg2video", "yuv420p", rate=25)
    tifffile.imwrite(
        tmp_path / "cells.tif", FRAMES[..., 0].astype(np.uint16), photometric="minisblack", compression="lzw"
    )
    small = options("data.data_aug.para_crop=[32,32]", "methods.collage.size=[32,32]", "train.batch_size=2")
    folder = command("fit", video, "old.mpg", "cells.tif", "--steps", 1, "--photometric", *small).folder
    assert (folder / "report.html").is_file()

    flow = tifffile.imread(command("predict", "cells.tif", "-m", folder, "-o", "flow.tif").folder)
    assert np.median(flow[:, :2], axis=(2, 3)) == pytest.approx(np.tile([2, 1], (3, 1)), abs=0.1)
    (drawn,) = clips_of(command("predict", video, "-m", folder, "-o", "flow.mp4").folder)
    assert np.abs(all_frames(drawn)[:, :64, :80].astype(int) - FRAMES[:3]).mean() < 12
