"""Runs programs for tests: bounded in time, with their output in the failure message."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ.get("TOPOMAP_TEST_TOOLS") or ROOT / ".tools")
TOPOMAP = (sys.executable, "-m", "topomap")

Result = subprocess.CompletedProcess[str]


def unavailable(reason: str) -> NoReturn:
    """Skips the test, except in CI, where everything must be present."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def require(*programs: str) -> None:
    for program in programs:
        if not shutil.which(program):
            unavailable(f"{program} is not installed")


def run(
    command: Sequence[object],
    *,
    env: Mapping[str, object] | None = None,
    cwd: Path | None = None,
    input: str = "",
    status: int | None = 0,
    timeout_s: float = 120,
) -> Result:
    """Runs with `env` added to this process's, and asserts the exit status unless `status` is None."""
    argv = [str(word) for word in command]
    variables = os.environ | {name: str(value) for name, value in (env or {}).items()}
    pipe = subprocess.PIPE
    with subprocess.Popen(
        argv, env=variables, cwd=cwd, text=True, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    ) as process:
        try:
            out, err = process.communicate(input, timeout_s)
        except BaseException:
            _stop(process)
            raise
    assert status in (None, process.returncode), f"{shlex.join(argv)} exited with {process.returncode}\n{out}\n{err}"
    return Result(argv, process.returncode, out, err)


def _stop(process: subprocess.Popen[str]) -> None:
    """A launcher needs a moment to take its ranks, which are in other process groups, with it."""
    os.killpg(process.pid, signal.SIGTERM)
    try:
        process.wait(5)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)


def topomap(*arguments: object, **options) -> Result:
    """Runs the command line; the options are those of `run`."""
    return run([*TOPOMAP, *arguments], **options)
