"""Whatever writes, and however it ends: the user's files stay, and the output is the earlier one or the new one.

support/writers.py lists the writers, and support/writing_trials.py makes the scenes and judges them.
"""

import json
import os
import subprocess
import sys

import pytest
from support import commands
from support.lesser_file_systems import LIKE_NFS
from support.mpis import get_mpi
from support.tracing import PROGRAMS
from support.writers import WRITERS

FOLDER_WRITERS = ["place", "export", "trace --print-env", "trace --merge", "probe"]


def trials(tmp_path, seed, names, prefix=()):
    if subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        commands.unavailable("a small file system needs the right to make a mount namespace")
    mpi = get_mpi("mpich5")
    path = os.pathsep.join([str(commands.ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])])
    env = mpi.env | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": 1}
    line = [
        sys.executable,
        "-m",
        "support.writing_trials",
        seed,
        tmp_path,
        mpi.compile(PROGRAMS / "lingering.c"),
        *names,
    ]
    found = json.loads(commands.run(["unshare", "--mount", *prefix, *line], env=env, timeout_s=280).stdout)
    assert not found["problems"], "\n".join(found["problems"])
    endings = {(name, how) for name, how, _ in found["endings"]}
    assert endings >= {(name, how) for name in names for how in ("written", "killed")}
    assert endings >= {(name, "full disk") for name in names if WRITERS[name].faults > 1}
    assert "refused" in {how for _, how in endings}


def test_no_writer_loses_anything(tmp_path):
    trials(tmp_path, 1, list(WRITERS))


def test_nor_where_names_cannot_be_exchanged_or_files_locked(tmp_path):
    trials(tmp_path, 2, FOLDER_WRITERS, LIKE_NFS)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3, 7))
def test_nor_in_more_scenes(seed, tmp_path):
    trials(tmp_path, seed, list(WRITERS), LIKE_NFS * (seed % 2))
