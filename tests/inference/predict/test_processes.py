"""`predict --nproc`."""

import multiprocessing
import signal

import pytest
import torch

from tacitflow.inference.predict import processes
from tacitflow.utils.errors import InputError
from tests.clips import panning, write_frames, write_mp4
from tests.results import contents

# A plug-in that, in the first worker to begin its second pair, does something to the processes.
MISHAP = """
import contextlib, itertools, multiprocessing, os, signal
from tacitflow.inference.estimator import FlowEstimator

flows, calls = FlowEstimator._flows, itertools.count()

def with_mishap(*arguments, **keywords):
    with contextlib.suppress(FileExistsError):
        if next(calls) == 1:
            os.mkdir("happened")
            {}
    return flows(*arguments, **keywords)

if multiprocessing.parent_process():
    FlowEstimator._flows = with_mishap
else:
    import tacitflow.inference.predict.processes as processes
    processes.usable_cores = lambda: 2
"""


@pytest.fixture(autouse=True)
def _two_cores(monkeypatch):
    monkeypatch.setattr(processes, "usable_cores", lambda: 2)


@pytest.mark.slow
def test_two_processes_write_what_one_does(command, tmp_path, monkeypatch):
    write_frames(tmp_path / "clips/a", panning(2, (32, 32)))
    write_frames(tmp_path / "clips/b", panning(3, (32, 40), seed=1))
    write_mp4(tmp_path / "clips/c.mp4", panning(6, (32, 48), seed=2))
    formats = "flo,kitti,npy,pfm,colour,video,tiff,csv,nc,vectors,arrows"
    line = ("predict", "clips", "-f", formats, "--grid", 8, "--derive", "vorticity", "--mean", "--occlusion")
    expected = contents(command(*line, "--device", "cpu", "-o", "one").folder)
    monkeypatch.delattr("tacitflow.inference.estimator.FlowEstimator._flows")  # only the workers have a network
    result = command(*line, "--device", "cpu", "-o", "two", "--nproc", 9)
    assert contents(result.folder) == expected
    assert "--nproc 9 is lowered to 2" in result.err
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("mishap", "code", "said"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", 1, "error: A process of --nproc was killed by signal 9; run the same"),
        ("os.killpg(0, signal.SIGINT)", 128 + signal.SIGINT, "Stopped after"),
    ],
    ids=["a worker dies", "Ctrl-C"],
)
def test_a_broken_command_says_so_and_is_resumed_by_one_process(command, process, tmp_path, mishap, code, said):
    (tmp_path / "mishap.py").write_text(MISHAP.format(mishap))
    line = ("predict", write_frames(tmp_path / "frames", panning(9, (32, 32))), "-f", "flo,tiff", "--device", "cpu")
    result = process(*line, "-o", "out", "--nproc", 2, "--plugin", "mishap", start_new_session=True)
    _, last = result.err.splitlines()
    assert (result.code, last.startswith(said), "--resume" in last) == (code, True, True)
    assert contents(command(*line, "-o", "out", "--resume").folder) == contents(command(*line, "-o", "whole").folder)


@pytest.mark.slow
def test_a_workers_refusal_is_the_commands(command, tmp_path):
    line = ("predict", write_frames(tmp_path / "frames", panning(2)), "-o", "out", "--device", "cpu", "--nproc", 2)
    assert "gives no uncertainty" in command(*line, "--uncertainty", "-m", "builtin-2").refusal()
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "said"),
    [(("--nproc", 0), "at least 1"), (("--nproc", 2, "--reference", 0), "leave out --nproc")],
)
def test_what_cannot_be_split_is_refused(command, frames, flags, said):
    assert said in command("predict", frames, "-o", "out", *flags).refusal()


def test_each_process_needs_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert processes.devices_for(2, torch.device("cuda")) == ["cuda:0", "cuda:1"]
    for count, device in ((4, "cuda"), (2, "cuda:1"), (2, "mps")):
        with pytest.raises(InputError, match="needs a GPU for each"):
            processes.devices_for(count, torch.device(device))
