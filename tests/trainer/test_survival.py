"""Signals, kills, a full disk, damaged checkpoints and the lock."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from tacitflow import storage
from tacitflow.formats.tensor_files import DamagedFile, decode_tensors
from tacitflow.trainer.jobs.request import Request
from tacitflow.trainer.launch.nodes import check_nodes
from tacitflow.trainer.run.checkpoints import read_checkpoint
from tacitflow.trainer.run.folder import RunFolder
from tacitflow.utils.errors import InputError
from tacitflow.utils.ranks import Ranks
from tests.support import (
    ALONE,
    PLUGIN,
    REPO,
    TINY,
    TINY_CONFIG,
    assert_identical,
    assert_same_run,
    checkpoint,
    checkpoint_steps,
    curve_steps,
    metrics,
    options,
    step_lines,
    wait_for,
    write_frame,
)

linux_only = pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="reads /proc")


def fault(name, step=5, slot=0):
    return options("trainer=faulty", f"train.fault={name}", f"train.fault_steps=[{step}]", f"train.fault_slot={slot}")


def group_of(leader):
    """The live processes in a process group."""
    members = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, group = path.read_text().rpartition(")")[2].split()[:3]
        except OSError:
            continue
        members += [path] * (int(group) == leader.pid and state != "Z")
    return members


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", "SIGINT"])
def test_a_signal_saves_the_step_and_prints_a_command_that_goes_on(tiny, command, tmp_path, name):
    handler = signal.getsignal(signal.Signals[name])
    result = tiny(*fault(name), "--set", "train.save_iter=99", "--run-dir", "my run")
    assert (result.code, checkpoint_steps(tmp_path / "my run")[-1]) == (128 + signal.Signals[name], 5)
    assert signal.getsignal(signal.Signals[name]) == handler
    line = shlex.split(result.err.splitlines()[-1].partition("Go on with: ")[2])
    folder = command(*line[line.index("--resume") :]).folder
    assert_identical(checkpoint(folder, 12), checkpoint(tiny().folder, 12))


@linux_only
@pytest.mark.parametrize(("name", "to_all"), [("SIGINT", True), ("SIGUSR1", False)])
def test_ranks_and_their_workers_stop_together(background, tmp_path, name, to_all):
    endless = options("train.epoch_size=100000", "train.save_iter=100000", "train.workers=2")
    child, folder = background(*TINY, *endless, "--nproc", 2, "--run-dir", "run"), tmp_path / "run"
    wait_for(lambda: (folder / "metrics.jsonl").exists() and (folder / "metrics.jsonl").stat().st_size)
    (os.killpg if to_all else os.kill)(child.pid, signal.Signals[name])
    _, err = child.communicate(timeout=120)
    assert (child.returncode, checkpoint_steps(folder)) == (128 + signal.Signals[name], [max(step_lines(folder))])
    assert len(err.splitlines()) == 1
    assert f"main.py --resume {folder} --nproc 2" in err
    wait_for(lambda: not group_of(child))


SLURM = {  # stand-ins; each of srun's tasks leaves its process id and its exit code
    "scontrol": "echo 127.0.0.1; echo 127.0.0.1",
    "srun": 'for node in 0 1; do ("$@" & echo $! > pid$node; wait $!; echo $? > code$node) & done; wait',
    "torchrun": f'exec {shlex.quote(sys.executable)} -m torch.distributed.run --local-addr 127.0.0.1 "$@"',
}


def family(pid):
    """A process and all below it."""
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    return [pid, *(each for child in children.split() for each in family(int(child)))]


@pytest.mark.slow
@linux_only
def test_the_slurm_script_saves_the_step_that_a_signal_finds(tmp_path):
    for name, line in SLURM.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{line}\n")
        (tmp_path / name).chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as free:
        job = {"PORT": str(free.getsockname()[1]), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    job |= {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2", "SLURM_GPUS_ON_NODE": "1"}
    job["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] = "0"  # in place of torchrun's 30 s, so that any save outlasts it
    endless = options("train.epoch_size=100000", "train.save_iter=100000", "train.workers=2")
    line, folder = ["bash", REPO / "docs/slurm.sh", *TINY, *endless], tmp_path / "results/job_7"
    with subprocess.Popen(line, cwd=tmp_path, env=os.environ | job, stderr=subprocess.PIPE, text=True) as script:
        everyone = []
        try:
            wait_for(lambda: (folder / "metrics.jsonl").exists() and (folder / "metrics.jsonl").stat().st_size)
            everyone = family(script.pid)
            first, second = (family(int((tmp_path / f"pid{node}").read_text())) for node in (0, 1))
            assert len(first) == len(second) == 5  # torchrun, its rank, multiprocessing's two, and a loader worker
            os.kill(second[0], signal.SIGUSR1)
            for pid in first:
                os.kill(pid, signal.SIGTERM)
            _, err = script.communicate(timeout=100)  # it returns once no process holds the pipe
        except BaseException:
            for pid in everyone or family(script.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            raise
    assert checkpoint_steps(folder) == [max(step_lines(folder))], err
    assert err.count(f"with step {max(step_lines(folder))} saved") == 1
    assert [(tmp_path / f"code{node}").read_text() for node in (0, 1)] == ["1\n", "1\n"]  # neither died of its signal


FLAKY = options('data={"type": "flaky"}', "train.epoch_num=2", "train.save_iter=99", "train.val_epoch_size=9")


@pytest.mark.parametrize(
    ("name", "step", "workers", "words"),
    [
        ("hang train", 1, 0, "The loader has given nothing for 2 seconds (train.loader_timeout)."),
        ("hang val", 6, 0, "The loader has given nothing for 2 seconds (train.loader_timeout)."),
        ("kill train", 4, 1, "A loader worker was killed by signal 9"),
    ],
)
def test_a_loader_that_fails_ends_the_run_with_a_checkpoint(tiny, command, tmp_path, name, step, workers, words):
    loader = options(f"train.workers={workers}", f"train.loader_timeout={60 if workers else 2}")
    result = tiny(*FLAKY, *fault(name, 1 if workers else step), *loader, "--run-dir", "run")
    (line,) = (line for line in result.err.splitlines() if "count as visible" not in line)
    saved = checkpoint_steps(tmp_path / "run")[-1]
    assert (result.code, words in line, f"Step {saved} is saved. Go on with: " in line) == (1, True, True)
    assert saved == step or workers  # they read ahead
    assert_same_run(command(*words_after(line, "--resume")).folder, tiny(*FLAKY).folder)


def words_after(line, first):
    return shlex.split(line[line.index(first) :])


def test_the_other_ranks_save_with_one_whose_loader_stalls(forked, tmp_path):
    stall = (*fault("hang train", 1), "--set", "train.loader_timeout=2")
    result = forked(*TINY, *FLAKY, *stall, "--nproc", 2, "--run-dir", "run")
    assert (result.code, checkpoint_steps(tmp_path / "run")) == (1, [1])
    assert "The loader has given nothing for 2 seconds" in result.err


def test_a_signal_ends_the_wait_for_a_stalled_worker_and_needs_no_reader_of_the_log(background, tmp_path):
    """As under `| tee`, which Ctrl-C ends too."""
    endless = options("train.epoch_size=100000", "train.workers=1", "train.save_iter=100000")
    child, folder = background(*TINY, *FLAKY, *endless, "--run-dir", "run"), tmp_path / "run"
    wait_for(lambda: (folder / "metrics.jsonl").exists() and (folder / "metrics.jsonl").stat().st_size)
    child.stdout.close()
    child.stderr.close()
    size = (folder / "train.log").stat().st_size
    wait_for(lambda: (folder / "train.log").stat().st_size > size + 500)
    (tmp_path / "hang train").touch()
    wait_for(lambda: not (tmp_path / "hang train").exists())
    os.killpg(child.pid, signal.SIGINT)
    assert (child.wait(60), checkpoint_steps(folder)) == (130, [max(step_lines(folder))])


def test_checkpoints_also_fall_due_by_the_clock(tiny):
    rarely = options("train.epoch_num=1", "train.save_iter=99")
    assert checkpoint_steps(tiny(*rarely).folder) == [3]
    assert checkpoint_steps(tiny(*rarely, "--set", "train.save_minutes=1e-9").folder) == [0, 1, 2, 3]


def test_windows_is_told_that_training_is_not_supported(tiny, monkeypatch):
    assert "Windows" not in tiny("--set", "train.epoch_num=1", "-n", "here").err
    monkeypatch.setattr("platform.system", lambda: "Windows")
    assert "Training is not supported on Windows" in tiny("--set", "train.epoch_num=1").err


@linux_only
def test_one_ranks_bug_ends_them_all_and_is_shown(background):
    child = background(*TINY, *fault("crash", slot=1), "--set", "train.workers=2", "--nproc", 2)
    _, err = child.communicate(timeout=120)
    assert child.returncode == 1
    assert "process 1 failed" in err
    assert (err.count("Traceback"), err.count("KeyError: 'a bug'")) == (1, 1)
    wait_for(lambda: not group_of(child))


@linux_only
@pytest.mark.parametrize("processes", [1, 2])
def test_a_live_run_is_locked_and_a_dead_one_is_not(background, command, tiny, tmp_path, processes):
    line = (*TINY, *fault("hang"), "--set", "train.workers=1", "--run-dir", "run")
    child = background(*line, "--nproc", processes)
    wait_for((tmp_path / "struck_at_5").exists)
    for again in (line, (*PLUGIN, "--resume", "run")):
        assert "Another process is training in" in command(*again).refusal()
    child.kill()
    child.wait()
    assert list(step_lines(command(*line).folder)) == list(range(1, 13))  # while its loader's worker lingers
    wait_for(lambda: not group_of(child))


@pytest.mark.parametrize(
    ("difference", "words"),
    [
        (("--set", "train.lr=0.5"), "train.lr is 0.001 on the first, but 0.5"),
        (("--name", "other"), "--name is None on the first, but other"),
        ((), "validation set 1 (kitti2015) is 3 pairs on the first, but 2 pairs"),
    ],
)
def test_nodes_that_were_given_different_things_are_refused(tmp_path, monkeypatch, difference, words):
    """Two nodes in turn: what the first sees is gathered by the second."""
    monkeypatch.setenv("LOCAL_RANK", "0")
    frames = [write_frame(tmp_path / f"2015/training/image_2/00000{n}_1{m}.png") for n in range(3) for m in (0, 1)]
    settings, views = ['data.validation=["kitti2015"]'], []
    monkeypatch.setattr(Ranks, "gather", lambda _, own: (own and views.append(own)) or (views if own else [None]))
    request = Request(str(TINY_CONFIG), settings, data=str(tmp_path))
    check_nodes(request, replace(ALONE, count=2))
    if not difference:
        frames[0].unlink()
    changes = {"--set": {"settings": [*settings, *difference[1:]]}, "--name": {"name": "other"}}
    with pytest.raises(InputError, match=re.escape(words)):
        check_nodes(replace(request, **changes[difference[0]] if difference else {}), replace(ALONE, rank=1, count=2))


def test_two_torchrun_nodes_finish_by_themselves_after_a_worker_is_killed(background, tiny, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = ("--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free.getsockname()[1]}", "--rdzv-id=test")
    node = ("-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=3", "--local-addr=127.0.0.1", *meeting)
    nodes = [background(*TINY, *fault("kill", 8, slot=1), "--out", "shared", launcher=node) for _ in range(2)]
    outputs = [each.communicate(timeout=300) for each in nodes]
    assert [each.returncode for each in nodes] == [0, 0], outputs
    (folder,) = (tmp_path / "shared/other").iterdir()
    assert "from      step 7" in (folder / "train.log").read_text()
    assert curve_steps(folder, "loss") == list(range(1, 13))
    for ours, theirs in zip(metrics(folder), metrics(tiny().folder), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3)


@pytest.mark.slow
def test_a_run_stopped_at_any_write_goes_on_to_the_same_end(tiny, tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    settings = options("train.epoch_num=2", "train.epoch_size=2", "train.keep_checkpoints=1", "train.save_iter=3")
    whole, write = tiny(*settings).folder, storage.write
    for count in range(100):
        left = iter(range(count))
        with monkeypatch.context() as patch:
            patch.setattr(
                storage, "write", lambda *file, left=left: write(*file) if next(left, None) is not None else kill()
            )

            def kill():
                raise Killed

            try:
                tiny(*settings, "--run-dir", count)
                break
            except Killed:
                folder = tmp_path / str(count)
        assert tiny(*settings, "--run-dir", count).folder == folder
        assert_same_run(folder, whole)
    assert 10 < count < 99


def test_a_full_disk_stops_the_run_and_the_last_checkpoint_stands(process, command, tiny, tmp_path):
    result = process(*TINY, *fault("full"), "--set", "train.print_freq=99", "--run-dir", "run")
    assert (result.code, checkpoint_steps(tmp_path / "run")) == (1, [1, 2, 3, 4])
    assert result.err.startswith("error: There is no room to write in")
    assert len(result.err.splitlines()) == 1
    assert not list(tmp_path.rglob("*.part"))
    assert_identical(checkpoint(command(*PLUGIN, "--resume", "run").folder, 12), checkpoint(tiny().folder, 12))


@pytest.mark.parametrize("damage", [lambda data: data[:-40] + b"\0" * 40, lambda data: data[:500], lambda _: b""])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tiny, command, damage):
    folder = tiny("--set", "train.keep_checkpoints=2").folder
    expected, newest = checkpoint(folder, 12), folder / "checkpoints/step_00000012.safetensors"
    newest.write_bytes(damage(newest.read_bytes()))
    result = command(*PLUGIN, "--resume", folder)
    assert f"warning: {newest} is " in result.err
    assert "from      step 11" in result.out
    assert f"WARNING {newest} is " in (folder / "train.log").read_text()
    assert_identical(checkpoint(result.folder, 12), expected)

    for path in folder.glob("checkpoints/*"):
        path.write_bytes(damage(path.read_bytes()))
    assert "has no sound checkpoint" in command(*PLUGIN, "--resume", folder).refusal()


def test_no_flipped_bit_changes_a_checkpoint_unnoticed(tiny):
    url = RunFolder(str(tiny("--set", "train.epoch_num=1").folder)).checkpoint_url(3)
    content = bytearray(storage.read(url))
    assert read_checkpoint(url).state.step == 3
    for place in range(len(content)):
        content[place] ^= 1 << place % 8
        with pytest.raises(DamagedFile):
            decode_tensors(bytes(content), url)
        content[place] ^= 1 << place % 8
