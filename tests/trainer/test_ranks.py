import signal
import sys

import pytest
import torch

from tests.support import PLUGIN, TINY, assert_identical, checkpoint, metrics, options, step_lines, validation_lines

TORCHRUN = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0")
TORCHRUN += ("--local-addr=127.0.0.1",)


def test_two_ranks_give_one_ranks_gradient(forked):
    settings = options("model.type=pwclite", "train.stage1.epoch=0", "train.epoch_num=1", "train.epoch_size=1")
    one, two = (checkpoint(forked(*TINY, *settings, "--nproc", count).folder, 1) for count in (1, 2))
    moments = [name for name in one if name.endswith("/exp_avg")]  # after one step, a tenth of the gradient
    assert len(moments) == 64
    for name in moments:
        assert (two[name] - one[name]).norm() < 1e-3 * one[name].norm(), name


@pytest.mark.parametrize("way", ["spawn", "torchrun"])
def test_a_whole_run_is_the_same_on_two_ranks(tiny, process, tmp_path, way):
    result = process(*TINY, "--n_gpu", 2) if way == "spawn" else process(*TINY, launcher=TORCHRUN)
    assert list((tmp_path / "results/other").iterdir()) == [result.folder]
    assert result.out.count("cpu, 2 processes") == result.out.count("step 12/12") == 1
    alone = tiny().folder
    for ours, theirs in zip(metrics(result.folder), metrics(alone), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3)
    torch.testing.assert_close(checkpoint(result.folder, 12), checkpoint(alone, 12), rtol=0, atol=1e-5)


def test_two_ranks_resume_exactly_after_one_is_killed(forked):
    arguments = (*TINY, "--nproc", 2, *options("trainer=faulty", "train.fault_steps=[8]", "train.fault_slot=1"))
    whole = forked(*arguments).folder
    killed = forked(*arguments, "--set", "train.fault=kill", "--run-dir", "run")
    assert killed.code == 1
    assert "process 1 terminated with signal SIGKILL. Go on with: " in killed.err.splitlines()[-1]
    resumed = forked(*PLUGIN, "--nproc", 2, "--resume", "run").folder
    assert_identical(checkpoint(resumed, 12), checkpoint(whole, 12))


def test_ctrl_c_while_the_ranks_start_is_no_success(forked, tmp_path):
    (tmp_path / "impatient.py").write_text(
        "import contextlib, multiprocessing, os, signal, time\n"
        "if parent := multiprocessing.parent_process():\n"
        "    with contextlib.suppress(FileExistsError):\n"
        "        os.mkdir('one rank is here')\n"
        "        time.sleep(60)\n"
        "    os.kill(parent.pid, signal.SIGINT)\n"
        "    time.sleep(60)\n"
    )
    result = forked(*TINY, "--nproc", 2, "--plugin", "impatient")
    assert result.code == 128 + signal.SIGINT
    assert "Stopped before another step was saved. Go on with: " in result.err.splitlines()[-1]


def test_all_ranks_skip_and_stop_together(process, tmp_path):
    faults = options("trainer=faulty", "train.fault=nan", "train.fault_slot=1", "train.fault_steps=[2, 7, 8]")
    result = process(*TINY, "--nproc", 2, "--run-dir", "run", *faults, "--set", "train.max_bad_steps=2")
    assert result.code == 1
    assert result.err.splitlines()[-1].startswith("error: Stopped at step 8, after 2 steps in a row in which the loss")
    assert "Traceback" not in result.err
    assert [step for step, line in step_lines(tmp_path / "run").items() if line["loss"] is None] == [2, 7, 8]


def test_validation_may_outlast_the_collectives_time_out(forked):
    settings = options('data={"type": "slow_to_validate"}', "train.epoch_num=1", "parallel.timeout=10")
    folder = forked(*TINY, *settings, "--nproc", 2).folder  # each rank validates for 12 seconds
    assert validation_lines(folder)[3]["val/slow/epe"] > 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_gloo_thread_is_left_to_abort_the_exit(process, tmp_path):
    (tmp_path / "threads.py").write_text(
        "import atexit, pathlib\n"
        "names = lambda: [path.read_text() for path in pathlib.Path('/proc/self/task').glob('*/comm')]\n"
        "atexit.register(lambda: print('threads:', names()))\n"
    )
    result = process(*TINY, "--plugin", "threads", "--set", "train.epoch_num=1", launcher=TORCHRUN)
    assert (result.code, result.out.count("threads:")) == (0, 2)
    assert "gloo_runloop" not in result.out


def test_a_mistake_under_torchrun_is_explained(process):
    result = process(*TINY, "--set", "train.batch_size=3", launcher=TORCHRUN)
    assert result.code != 0
    assert "error: train.batch_size is 3, which 2 processes cannot share evenly." in result.err
