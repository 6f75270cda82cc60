import json
import os
import shutil
import signal
from itertools import count

import pytest

from tacitflow import storage
from tacitflow.inference.predict.records import Records
from tacitflow.models.weights import BUILT_IN, read_weights
from tacitflow.storage.lock import locked
from tests.clips import panning, write_frames
from tests.results import contents

ALL = ("-f", "flo,colour,video,tiff,csv", "--backward", "--max-speed", 2)


class Killed(BaseException):
    pass


def break_off(command, monkeypatch, *line, pair=3):
    """Run a command, and stop it when `pair` pairs of a clip are finished."""
    write = Records.write

    def stopping(records, index, record):
        if records.path.name == "steps" and index == pair:
            raise KeyboardInterrupt
        write(records, index, record)

    with monkeypatch.context() as patch:
        patch.setattr(Records, "write", stopping)
        return command("predict", *line)


@pytest.mark.slow
def test_a_kill_at_any_write_is_resumed_to_the_same_result(command, model, tmp_path, monkeypatch):
    """Each run dies one write later than the one before, before the file is synced or renamed."""
    monkeypatch.setattr("tacitflow.inference.predict.side_by_side.PART_FRAMES", (2, 2))
    write_frames(tmp_path / "clips/a", panning(4, (16, 24)))
    write_frames(tmp_path / "clips/b", panning(2, (16, 16)))
    line = ("predict", "clips", "-f", "flo,video,tiff,csv", "--resume", "-o")
    expected, left = contents(command(*line, "whole").folder), [0]

    def sync(_):
        left[0] -= 1
        if not left[0]:
            raise Killed

    monkeypatch.setattr(os, "fsync", sync)
    for moment in count(1):
        left[0] = moment
        try:
            command(*line, moment)
            break
        except Killed:
            assert contents(command(*line, moment).folder) == expected, moment
    assert moment > 30


def test_a_killed_process_is_resumed_to_the_same_result(command, process, frames, tmp_path):
    (tmp_path / "killer.py").write_text(
        "import os, sys\n"
        "sys.addaudithook(lambda event, of: event == 'os.rename' and 'f3.flo' in str(of) and os.kill(os.getpid(), 9))"
    )
    line = ("predict", frames, "-f", "flo,video,tiff,csv", "--max-speed", 2, "-o")
    assert process(*line, "out", "--plugin", "killer").code == -signal.SIGKILL
    first = (tmp_path / "out/f0.flo").stat()
    assert "add --resume" in command(*line, "out").refusal()
    assert contents(command(*line, "out", "--resume").folder) == contents(command(*line, "whole").folder)
    assert (tmp_path / "out/f0.flo").stat().st_mtime_ns == first.st_mtime_ns


@pytest.mark.parametrize("code", [130, 143])
def test_only_the_unfinished_pairs_are_computed(command, model, frames, monkeypatch, code):
    line = (frames, "-f", "flo,colour,video,tiff,csv", "-o")

    def signalling(*arguments, **keywords):
        if code == 143 and model.pairs == 6 + 4:  # during the fifth pair; six went to the colours
            os.kill(os.getpid(), signal.SIGTERM)
        return model(*arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr("tacitflow.inference.estimator.FlowEstimator._flows", signalling)
        stopped = break_off(command, monkeypatch, *line, "out", pair=5)
    assert (stopped.code, "with --resume" in stopped.err) == (code, True)
    model.pairs = 0
    resumed = contents(command("predict", *line, "out", "--resume").folder)
    assert "finished already" in command("predict", *line, "out", "--resume").out
    assert model.pairs == 1
    assert resumed == contents(command("predict", *line, "whole").folder)


@pytest.mark.parametrize("finished", [False, True])
def test_another_command_is_not_resumed(command, model, frames, tmp_path, monkeypatch, finished):
    line = (frames, "-o", "out")
    break_off(command, monkeypatch, *line, pair=99 if finished else 3)
    weights = read_weights(BUILT_IN)
    next(iter(weights.tensors.values())).add_(1)
    (tmp_path / "other.safetensors").write_bytes(weights.encode())
    before = contents(tmp_path / "out")
    changes = {"--stride": ("--stride", 2), "--format": ("-f", "flo,csv"), "model": ("-m", "other.safetensors")}
    for part, flags in changes.items():
        assert f"the {part} has changed" in command("predict", *line, "--resume", *flags).refusal()
    write_frames(frames, panning(1, (32, 48), seed=1))
    assert "the input has changed" in command("predict", *line, "--resume").refusal()
    assert contents(tmp_path / "out") == before


def test_overwriting_leaves_nothing_of_a_broken_run(command, model, frames, tmp_path, monkeypatch):
    break_off(command, monkeypatch, frames, "-o", "out", *ALL)
    (tmp_path / "out/.f3.flo.part").write_text("cut off")
    assert "the --format has changed" in command("predict", frames, "-o", "out", "-f", "npy", "--resume").refusal()
    out = command("predict", frames, "-o", "out", "-f", "npy", "--overwrite").folder
    assert not list(out.glob(".*"))


def test_the_files_of_an_earlier_run_do_not_count_as_finished(command, model, frames, monkeypatch):
    command("predict", frames, "-o", "out", *ALL, "--stride", 2)
    break_off(command, monkeypatch, frames, "-o", "out", *ALL, "--overwrite", pair=1)
    resumed = command("predict", frames, "-o", "out", *ALL, "--overwrite", "--resume").folder
    expected = contents(command("predict", frames, "-o", "whole", *ALL).folder)
    assert contents(resumed) == expected
    (resumed / "f4.flo").unlink()
    assert contents(command("predict", frames, "-o", "out", *ALL, "--resume").folder) == expected


def test_a_running_command_and_a_later_format_are_refused(command, model, frames, tmp_path, monkeypatch):
    break_off(command, monkeypatch, frames, "-o", "speed.csv")
    (state,) = tmp_path.glob(".predict-*/state.json")
    with locked(str(state.parent)):
        assert "Another process is writing" in command("predict", frames, "-o", "speed.csv", "--resume").refusal()
    state.write_text(json.dumps({"format_version": 2}))
    assert "format version 2" in command("predict", frames, "-o", "speed.csv", "--resume").refusal()


@pytest.mark.parametrize(
    ("formats", "moved", "pairs"), [("flo,tiff", False, 3), ("flo", True, 3), ("flo,csv", True, 6)]
)
def test_work_in_a_bucket_is_resumed(command, model, frames, bucket, s3_server, monkeypatch, formats, moved, pairs):
    """On another machine, the drafts are gone."""
    line = (frames, "-f", formats, "-o")
    break_off(command, monkeypatch, *line, f"{bucket}/out")
    if moved:
        shutil.rmtree(storage.cache_folder() / "predict")
    model.pairs = 0
    assert command("predict", *line, f"{bucket}/out", "--resume").code == 0
    assert model.pairs == pairs
    uploaded = {storage.name(key): s3_server.cat_file(key) for key in s3_server.find(bucket)}
    assert uploaded == contents(command("predict", *line, "whole").folder)
