"""A process in a PID namespace of its own cannot be looked up from here, like one on another host."""

import os
import signal
import subprocess
import sys
import time

import pytest
from support import commands

from topomap.base.locks import try_lock

HOLDER = "import pathlib, topomap.base.locks as locks; locks.try_lock(pathlib.Path(), 'x'); print(flush=True); input()"


@pytest.fixture(params=["this host", "another host"])
def holder(request, tmp_path):
    apart = ["unshare", "--pid", "--fork", "--mount-proc"] * (request.param == "another host")
    if subprocess.run([*apart, "true"], check=False).returncode:
        commands.unavailable("this needs the right to make a PID namespace")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [*apart, sys.executable, "-c", HOLDER], cwd=tmp_path, start_new_session=True, **pipes
    ) as held:
        held.stdout.readline()
        yield held


def test_a_lock_holds_for_as_long_as_its_process_lives(holder, tmp_path):
    assert try_lock(tmp_path, "x") is None
    try_lock(tmp_path, "y").release()
    os.killpg(holder.pid, signal.SIGKILL)
    holder.stdout.read()
    (left,) = tmp_path.iterdir()
    if holder.args[0] == "unshare":
        os.utime(left, (0, time.time() - 29.5))
    else:
        os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)
    try_lock(tmp_path, "x").release()
    assert not list(tmp_path.iterdir())
