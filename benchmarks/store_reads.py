"""The bytes and requests that reading a stack from S3 takes, counted in a local moto server."""

import logging
import os
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

import cv2
import fsspec
import numpy as np
import tifffile
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from tacitflow import cli, storage
from tacitflow.footage.planes import Planes
from tacitflow.footage.search.finding import find_clips

SIDE, SHORT, LONG = 192, 24, 480  # px, and frames
traffic: Counter[str] = Counter()


def start_server() -> None:
    store = DomainDispatcherApplication(create_backend_app)

    def counted(environ: Any, start: Any) -> list[bytes]:
        body = list(store(environ, start))
        traffic.update(requests=1, bytes=sum(map(len, body)))
        return body

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, counted, threaded=True)
    Thread(target=server.serve_forever, daemon=True).start()
    os.environ.update(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test", AWS_EC2_METADATA_DISABLED="true")
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.port}"
    fsspec.filesystem("s3").mkdir("stacks")


def upload(folder: Path, kind: str, count: int) -> tuple[str, float]:
    """Its URL, and the bytes of one frame in it."""
    texture = cv2.GaussianBlur(np.random.default_rng(0).uniform(0, 4096, (SIDE, SIDE + 2 * count)), (0, 0), 1)
    frames = np.stack([texture[:, 2 * at : 2 * at + SIDE] for at in range(count)]).astype(np.uint16)
    path = folder / f"{kind}_{count}.{'npy' if kind == 'npy' else 'tif'}"
    if kind == "npy":
        np.save(path, frames)
    else:
        for chunk in np.split(frames, count // 6 if kind == "appended" else 1):
            tifffile.imwrite(path, chunk, append=True, compression="zlib" if kind == "compressed" else None)
    storage.write(url := f"s3://stacks/{path.name}", path.read_bytes())
    return url, path.stat().st_size / count


def measure(action: Callable[[], object], needed: float) -> str:
    traffic.clear()
    with open(os.devnull, "w") as quiet, redirect_stdout(quiet), redirect_stderr(quiet):
        action()
    return f"{traffic['bytes'] / needed:.2f} ({traffic['requests']})"


def ten_frames(url: str) -> None:
    list(find_clips([url], Planes())[0].read(range(0, LONG, LONG // 10)))


def main() -> None:
    start_server()
    print("bytes fetched over bytes needed (requests)\nstack | predict | fit | 10 frames of a long stack")
    for kind in ("contiguous", "compressed", "appended", "npy"):
        with tempfile.TemporaryDirectory() as name:
            (short, frame), (long, long_frame) = (upload(Path(name), kind, count) for count in (SHORT, LONG))
            predict = ["predict", short, "-o", f"{name}/flow.mp4"]
            fit = ["fit", short, "--steps", "4", "--out", name]
            figures = [measure(partial(cli.main, line), SHORT * frame) for line in (predict, fit)]
            print(kind, *figures, measure(partial(ten_frames, long), 10 * long_frame), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
