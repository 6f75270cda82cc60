"""Runs whose folder or data is on a real S3 server, which goes away now and then."""

import os
import signal
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import fsspec
import pytest

from tacitflow import storage
from tacitflow.storage.read_cache import ReadCache
from tacitflow.trainer.run.folder import RunFolder
from tacitflow.trainer.staged import StagedTrainer
from tacitflow.utils.errors import InputError, TrainingStopped
from tests.support import PLUGIN, TINY, assert_same_run, checkpoint_steps, curve_steps, options, write_drive

ON_RAW = options('data.train=[{"sets": ["kitti_raw"]}]')


class Line:
    """A relay to the S3 server, which can be cut."""

    def __init__(self, port):
        self.up, self.refused, self.port = True, threading.Event(), port
        self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with suppress(OSError):
            while near := self.listener.accept()[0]:
                far = socket.create_connection(("127.0.0.1", self.port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self.relay, args=ends, daemon=True).start()

    def relay(self, source, target):
        with source, suppress(OSError):
            while (data := source.recv(1 << 16)) and self.up:
                target.sendall(data)
            if data:
                self.refused.set()
                source.shutdown(socket.SHUT_RDWR)
            target.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def line(s3_server, monkeypatch):
    line = Line(urlsplit(os.environ["AWS_ENDPOINT_URL"]).port)
    settings = {"endpoint_url": f"http://127.0.0.1:{line.listener.getsockname()[1]}"}
    monkeypatch.setitem(fsspec.config.conf, "s3", settings | {"config_kwargs": {"retries": {"total_max_attempts": 1}}})
    monkeypatch.setattr(type(s3_server), "retries", 1)  # so that the waiting is ours
    with line.listener:
        yield line


@pytest.fixture
def at_step(monkeypatch):
    """Functions to call as a step begins, by its number."""
    actions, losses = {}, StagedTrainer.losses

    def watched(trainer, batch):
        actions.pop(batch.step + 1, lambda: None)()
        return losses(trainer, batch)

    monkeypatch.setattr(StagedTrainer, "losses", watched)
    return actions


def assert_same_files(s3_server, url, folder, copy):
    s3_server.invalidate_cache()
    s3_server.get(url, str(copy), recursive=True)
    assert_same_run(copy, folder)
    assert checkpoint_steps(copy) == checkpoint_steps(folder)
    assert curve_steps(copy, "loss") == list(range(1, 13))


def test_train_kill_resume_and_predict(process, command, tiny, bucket, s3_server, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret := "very-secret-key")
    frames = write_drive(tmp_path / "data/raw")
    s3_server.put(str(tmp_path / "data"), f"{bucket}/data", recursive=True)
    faulty = options("trainer=faulty", "train.fault=kill", "train.fault_steps=[11]", "train.workers=1")
    start = (*TINY, *ON_RAW, *faulty, "--data", f"{bucket}/data", "--run-dir", url := f"{bucket}/run")
    assert process(*start).code == -signal.SIGKILL
    assert RunFolder(url).checkpoint_steps()
    assert "from      step" in command(*start).out
    local = tiny(*ON_RAW).folder
    assert_same_files(s3_server, url, local, tmp_path / "copy")
    assert not [path for path in (tmp_path / "copy").rglob("*.*") if secret.encode() in path.read_bytes()]
    flows = [
        command("predict", *frames[:2], "-m", m, "-o", f"{n}.flo", *PLUGIN).folder for n, m in enumerate((url, local))
    ]
    assert flows[0].read_bytes() == flows[1].read_bytes()


def test_training_goes_on_while_the_store_is_down_and_uploads_catch_up(
    tiny, bucket, s3_server, line, at_step, tmp_path
):
    few, url, seen = options("train.keep_checkpoints=1"), f"{bucket}/run", []
    local = tiny(*few).folder

    def restore():
        assert line.refused.wait(60)
        seen.extend(s3_server.find(f"{url}/checkpoints"))
        threading.Timer(0.5, setattr, (line, "up", True)).start()

    at_step.update({4: lambda: setattr(line, "up", False), 12: restore})
    result = tiny(*few, "--run-dir", url)
    assert (result.code, result.err.count("the uploads will catch up")) == (0, 1)
    assert max(seen, default="") <= f"{url[5:]}/checkpoints/step_00000003.safetensors"
    assert_same_files(s3_server, url, local, tmp_path / "copy")


def test_what_a_lost_store_never_got_is_kept(tiny, bucket, s3_server, line, at_step, tmp_path):
    local, url = tiny().folder, f"{bucket}/run"
    at_step[4] = lambda: setattr(line, "up", False)
    result = tiny("--run-dir", url, "--set", "train.store_timeout=1")
    assert result.code == 1
    assert result.err.splitlines()[-1].endswith(f"copy them there from {tmp_path}/run_unsent.")
    s3_server.put(f"{tmp_path}/run_unsent/", url, recursive=True)
    assert_same_files(s3_server, url, local, tmp_path / "copy")


def test_reading_waits_for_the_store_and_then_uses_the_cache(tiny, bucket, s3_server, line, at_step, tmp_path):
    write_drive(tmp_path / "data/raw", count=9)
    s3_server.put(str(tmp_path / "data"), f"{bucket}/data", recursive=True)
    local = tiny(*ON_RAW).folder

    def cut(seconds):
        line.up = False
        if seconds:
            threading.Timer(seconds, setattr, (line, "up", True)).start()

    at_step.update({1: lambda: cut(0.5), 5: lambda: cut(None)})  # by step 5, every frame has been read
    remote = tiny(*ON_RAW, "--data", f"{bucket}/data", "--set", "train.store_timeout=30").folder
    assert line.refused.is_set()
    assert (remote / "last.safetensors").read_bytes() == (local / "last.safetensors").read_bytes()


def test_the_cache_is_bounded_and_serves_one_run(bucket, s3_server, line, tmp_path):
    files = {f"{bucket}/{number}": os.urandom(200_000) for number in range(12)}
    s3_server.pipe(files)
    cache = ReadCache(str(tmp_path), 1_000_000, "one run", 0.1)
    for url, content in files.items():
        assert cache.read(url) == content
        assert sum(path.stat().st_size for path in tmp_path.rglob("*.val")) <= 1_000_000
    with pytest.raises(InputError, match="does not exist"):
        cache.read(f"{bucket}/absent")

    cache.read(url)
    storage.write(url, b"changed")
    assert ReadCache(str(tmp_path), 1_000_000, "another", 0.1).read(url) == b"changed"
    line.up = False
    assert cache.read(url) == content
    with pytest.raises(TrainingStopped, match="Stopped after trying for"):
        cache.read(f"{bucket}/0")


@pytest.mark.parametrize("url", ["s3://me:hunter2@bucket/runs", "s3://bucket/runs?X-Amz-Signature=hunter2"])
def test_a_url_with_a_credential_is_refused_and_not_repeated(tiny, command, s3_server, tmp_path, url):
    (tmp_path / "mine.json").write_text(f'{{"base_configs": "demo", "data": {{"root": "{url}"}}}}')
    for result in (tiny("--out", url), command("-c", "mine.json")):
        assert "would be saved with the run" in result.refusal()
        assert "hunter2" not in result.err
