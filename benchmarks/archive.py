"""Training on an archive of videos: the time to step 1, the memory, and the pairs that one core reads in a second."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import av
import cv2
import numpy as np
import torch

import tacitflow.trainer  # noqa: F401 (it registers what a recipe names)
from tacitflow.config.checking import check_config
from tacitflow.config.layers import keyed_layer, read_layers
from tacitflow.config.stages import plan_phases
from tacitflow.datasets.archive import BLOCK
from tacitflow.datasets.loading.batches import Draws
from tacitflow.datasets.loading.order import REVISIT
from tacitflow.datasets.sets import get_dataset
from tacitflow.formats.frames import resize_frame

FILES_AN_HOUR = 60
SHAPE, BATCH = (256, 832), 8  # those of base_kitti
SEEKS = 64


def seconds_of(path: Path) -> float:
    with av.open(str(path)) as container:
        return (container.duration or 0) / 1e6


def link(videos: list[Path], folder: Path, hours: float) -> None:
    """Hard links, 60 for each hour: to every video in turn, but to the longest while the hours lag behind."""
    folder.mkdir()
    lengths, others, total = {path: seconds_of(path) for path in videos}, cycle(videos), 0.0
    for number in range(round(hours * FILES_AN_HOUR)):
        source = max(videos, key=lengths.__getitem__) if total < number * 3600 / FILES_AN_HOUR else next(others)
        os.link(source, folder / f"{number:05d}{source.suffix}")
        total += lengths[source]


def cpu_seconds(pid: int) -> float:
    """So far, on Linux."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def train(folder: Path, *flags: str) -> tuple[str, float, str]:
    """The time until the first step begins, the peak memory in MB, and the output."""
    line = [sys.executable, "-m", "tacitflow", "--device", "cpu", *flags]
    started, first, output = time.monotonic(), "", ""
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment) as run:
        for text in run.stdout or ():
            output += text
            if text.startswith("Starting") and not first:
                first = f"{time.monotonic() - started:.1f} s ({cpu_seconds(run.pid):.1f} s of CPU)"
    if run.returncode or not (peak := re.search(r"peak memory ([\d,]+)", output)):
        sys.exit(output)
    return first, float(peak[1].replace(",", "")), output


def start_up(videos: list[Path], folder: Path, hours: float) -> None:
    """With a small network and no workers, so that the data's share of the memory is as large as it can be."""
    link(videos, archive := folder / f"{hours:g}_hours", hours)
    keys: dict[str, object] = {"data.type": "footage", "data.footage": [str(archive)], "data.train_shape": [64, 192]}
    keys |= {"data.test_shape": [64, 192], "train.workers": 0, "train.epoch_size": 8, "train.epoch_num": 1}
    flags = [part for key, value in keys.items() for part in ("--set", f"{key}={json.dumps(value)}")]
    first, peak, output = train(folder, "-c", "base_kitti", "--out", str(folder / "runs"), *flags)
    again, _, _ = train(folder, "--resume", output.splitlines()[-1], "--set", "train.epoch_num=2", "--out", str(folder))
    size = re.search(r"footage: ([\d,]+) pairs.*\((.*)\)", output)
    about = f"{len(list(archive.iterdir())):,} files, {size[2]}, {size[1]} pairs" if size else archive.name
    print(f"{about} | {first} | {again} | {peak:,.0f} MB", flush=True)


def seeking(path: Path) -> float:
    """Pairs a second of CPU time. The file stays open, and its frames are only resized and made floats."""
    rng, length = np.random.default_rng(0), seconds_of(path)
    with av.open(str(path)) as container:
        stream, started = container.streams.video[0], time.process_time()
        stream.codec_context.thread_count = 1
        for moment in (np.arange(SEEKS) + rng.random(SEEKS)) * (length - 0.3) / SEEKS:
            container.seek(int(moment * 1e6))
            for frame in islice((each for each in container.decode(stream) if each.time >= moment), 2):
                np.divide(resize_frame(frame.to_ndarray(format="rgb24", threads=1), SHAPE), 255, dtype=np.float32)
        return SEEKS / (time.process_time() - started)


def loading(footage: Path) -> tuple[float, float]:
    """Pairs a second of CPU time, as finished batches; and the mean count of different clips in a batch."""
    keys = {"data.type": "footage", "data.footage": [str(footage)], "data.cache_dir": str(footage.parent / "cache")}
    config = check_config([*read_layers("base_kitti"), keyed_layer("benchmark", keys)])
    draws = Draws(get_dataset(config.data).train[0].pairs, plan_phases(config)[0], SHAPE)
    clips, started, steps = [], 0.0, REVISIT * BLOCK
    for step in range(-REVISIT, steps):  # after the first steps, each slot begins one visit in each of its lanes
        started = started if step else time.process_time()
        positions = range((step + REVISIT) * BATCH, (step + REVISIT + 1) * BATCH)
        draws.batch(positions)
        clips.append(len({draws.pairs[draws.index(at)].chunk.clip for at in positions}))  # type: ignore[attr-defined]
    return steps * BATCH / (time.process_time() - started), float(np.mean(clips))


def with_key_frames(path: Path, every: int) -> Path:
    copy = path.with_name(f"{path.stem}_{every}.mp4")
    with av.open(str(path)) as source, av.open(str(copy), "w") as target:
        options = {"x264-params": f"keyint={every}:scenecut=0", "preset": "veryfast"}
        old = source.streams.video[0]
        new = target.add_stream("libx264", old.average_rate, options)
        new.width, new.height = old.width, old.height
        for frame in source.decode(old):
            frame.pict_type = av.video.frame.PictureType.NONE
            target.mux(new.encode(frame))
        target.mux(new.encode())
    return copy


def speed(path: Path) -> None:
    (copies := path.with_suffix("")).mkdir()
    for number in range(100):
        os.link(path, copies / f"{number}{path.suffix}")
    with av.open(str(path)) as container:
        keys = [packet.is_keyframe for packet in container.demux(video=0) if packet.size]
    theirs, (ours, clips) = seeking(path), loading(copies)
    figures = f"{len(keys) / sum(keys):.0f} | {theirs:.0f} | {ours:.0f} | {ours / theirs:.1f} | {clips:.1f}"
    print(f"{path.name} | {figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, help="a folder of a few videos")
    parser.add_argument("--hours", type=float, nargs="*", default=[10, 100])
    parser.add_argument("--no-speed", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    with tempfile.TemporaryDirectory() as name:
        videos = [Path(shutil.copy(path, name)) for path in sorted(options.videos.iterdir())]
        print("archive | to step 1 | after a resume | peak memory")
        for hours in options.hours:
            start_up(videos, Path(name), hours)
        print("video | frames to a key frame | pairs/s by seeking | by the loader | ratio | clips in a batch of 8")
        middling = sorted(videos, key=seconds_of)[len(videos) // 2]
        for path in [] if options.no_speed else [*videos, with_key_frames(middling, 50)]:
            speed(path)


if __name__ == "__main__":
    main()
