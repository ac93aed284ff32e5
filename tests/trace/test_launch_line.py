"""A trace keeps its launch line, and none of the values that the line gives to variables."""

import os
import shlex
import signal

import pytest
from support.commands import TOPOMAP
from support.mpis import get_mpi
from support.tracing import known_traffic, started, trace

from topomap.system.launchers.line import without_values
from topomap.trace.recording.folder import merge, wait_until_settled


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("mpirun -x A=se,B=cret -x C -xD=secret app", "mpirun -x A= -x C -xD= app"),
        ("mpiexec -genv A secret -env B '-n 2' -genv C=secret app", "mpiexec -genv A '' -env B '' -genv C= app"),
        ("env -i A='se cret' mpiexec --env=B=secret --env C=x app", "env -i A= mpiexec --env=B= --env C= app"),
        ("""srun "--export=ALL,A='se,cret',B,C=secret" app""", "srun --export=ALL,A=,B,C= app"),
        ("srun --export A=secret,B app", "srun --export A=,B app"),
        ("mpirun --mca mca_base_env_list 'A;B=secret;C' app", "mpirun --mca mca_base_env_list 'A;B=;C' app"),
        ("""sh -c 'export A="se cret"; B=secret srun --mpi=pmix a'""", "sh -c 'export A=; B= srun --mpi=pmix a'"),
        ("srun --ntasks=4 -c 2 --distribution=plane=2 app", "srun --ntasks=4 -c 2 --distribution=plane=2 app"),
        ("mpirun --map-by ppr:2:node:PE=2 app", "mpirun --map-by ppr:2:node:PE=2 app"),
    ],
)
def test_variables_keep_their_names_and_lose_their_values(given, kept):
    assert without_values(shlex.split(given)) == tuple(shlex.split(kept))


def test_the_line_is_stored_and_selections_keep_it(tmp_path):
    mpi = get_mpi("openmpi4")
    traffic, _ = trace(mpi, tmp_path, "-x", "TOKEN=secret", known_traffic(mpi), "ring")
    assert traffic.launch_line == (*mpi.command(4), "-x", "TOKEN=", str(known_traffic(mpi)), "ring")
    assert traffic.select(kind="p2p", phase="main", message_bytes=(1, 4096)).launch_line == traffic.launch_line


def test_a_later_merge_has_the_line_of_a_topomap_that_was_killed(tmp_path):
    mpi = get_mpi("openmpi4")
    line = (*mpi.command(4), str(known_traffic(mpi)), "ring", "hang")
    with started([*TOPOMAP, "trace", "-o", "trace", "--", *line], mpi.env, tmp_path) as process:
        process.kill()
        process.wait()
        os.killpg(process.pid, signal.SIGTERM)
    wait_until_settled(tmp_path / "trace", 30)
    assert merge(tmp_path / "trace").launch_line == line
