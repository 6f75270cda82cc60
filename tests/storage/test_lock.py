import errno
import os
import signal
import subprocess
import sys

import pytest

from tacitflow.storage.lock import locked
from tacitflow.utils.errors import InputError

HOLDER = """
import os, sys
from tacitflow.storage.lock import locked
with locked(sys.argv[1]):
    if not os.fork():
        print(os.getpid(), flush=True)
    sys.stdin.read()
    os._exit(0)
"""


def test_the_lock_ends_with_a_killed_process_whose_fork_lives_on(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], **pipes) as holder:
        fork = int(holder.stdout.readline())
        with pytest.raises(InputError, match="Another process is training in"), locked(str(tmp_path)):
            pass
        holder.kill()
        holder.wait()
        with locked(str(tmp_path)):
            os.kill(fork, signal.SIGKILL)  # raises if it has ended already


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP], ids=errno.errorcode.get)
def test_a_file_system_without_locks_warns_and_keeps_nobody_out(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    warnings = []
    monkeypatch.setattr("fcntl.flock", refuse)
    monkeypatch.setattr("tacitflow.storage.lock.log.warning", lambda text, *parts: warnings.append(text % parts))
    with locked(str(tmp_path)), locked(str(tmp_path)):  # the second finds what a killed run would leave
        assert [f"{tmp_path} cannot be locked ({os.strerror(number)})" in each for each in warnings] == [True, True]


@pytest.mark.parametrize("folder", ["file", "file/run", "taken"])
def test_a_folder_that_cannot_be_written_is_refused(tmp_path, folder):
    (tmp_path / "file").touch()
    (tmp_path / "taken/.lock").mkdir(parents=True)
    with pytest.raises(InputError, match="Cannot write in"), locked(str(tmp_path / folder)):
        pass
    assert sorted(path.name for path in tmp_path.rglob("*")) == [".lock", "file", "taken"]
