"""A program that ties a rank to its host or to the launcher's number is noticed in its first run."""

import secrets
import sys
from pathlib import Path

import pytest
from support.commands import ROOT
from support.mpis import get_mpi
from support.renumbering import new_roll_call, run_with
from support.roster import on_two_hosts

PROGRAMS = ROOT / "tests/programs/world"
WRITES = "the program writes a file that only its own host has, {}"
SHARES = "the program shares memory with other processes of its host"


@pytest.fixture(scope="module")
def mpi():
    return get_mpi("openmpi4")


@pytest.fixture
def own_file():
    """On a file system that is local, and is not that of the roll call."""
    path = Path("/dev/shm", f"checkpoint-{secrets.token_hex(8)}")
    yield path
    path.unlink(missing_ok=True)


def reasons(mpi, folder, *line, **options):
    job = run_with(new_roll_call(folder, calling=False), line, mpi=mpi, cwd=folder, **options)
    assert "topomap" not in job.result.stderr
    return [objection.reason for objection in job.outcome.objections]


def keeper(mpi):
    return mpi.compile(PROGRAMS / "keeper.cpp", "-DOMPI_SKIP_MPICXX")


@pytest.mark.parametrize(
    ("way", "reason"),
    [
        ("open", WRITES),
        ("stream", WRITES),
        ("mpi-io", WRITES),
        ("read", WRITES.replace("writes", "reads")),
        ("posix", SHARES),
        ("system-v", SHARES),
    ],
)
def test_what_only_one_host_has(mpi, bed, way, reason, own_file, tmp_path):
    own_file.touch()
    assert reasons(mpi, tmp_path, *on_two_hosts(mpi), keeper(mpi), way, own_file, bed=bed) == [reason.format(own_file)]


def test_python_s_file_on_a_host_s_own_disk(mpi, bed, own_file, tmp_path):
    script = f"from mpi4py import MPI; MPI.COMM_WORLD.rank == 1 and open('{own_file}', 'w')"
    assert reasons(mpi, tmp_path, *on_two_hosts(mpi), sys.executable, "-c", script, bed=bed) == [
        WRITES.format(own_file)
    ]


def test_a_common_folder_a_temporary_file_and_a_single_host_tie_nothing(mpi, bed, own_file, tmp_path):
    assert not reasons(mpi, tmp_path, *on_two_hosts(mpi), keeper(mpi), "open", tmp_path / "common", bed=bed)
    assert not reasons(mpi, tmp_path, *on_two_hosts(mpi), keeper(mpi), "temporary", own_file, bed=bed)
    assert not reasons(mpi, tmp_path, *mpi.command(2), keeper(mpi), "open", own_file)


def test_the_launcher_s_rank_in_environ(mpi, tmp_path):
    program = mpi.compile(PROGRAMS / "ordinary.c", "-DWALKS")
    assert reasons(mpi, tmp_path, *mpi.command(2), program) == [
        "the program mentions the launcher's rank, OMPI_COMM_WORLD_RANK"
    ]


def test_the_launcher_s_rank_in_a_rank_s_command_but_not_in_its_wrapper(mpi, tmp_path):
    (tmp_path / "helper.sh").write_text(': "$PMIX_RANK"; exec "$@"\n')
    line = [*mpi.command(2), "sh", "helper.sh", mpi.compile(PROGRAMS / "habits.c", "-fPIC"), "init"]
    assert not reasons(mpi, tmp_path, *line, "run=true")
    assert reasons(mpi, tmp_path, *line, "run=sh helper.sh") == [
        "in a command that a rank runs, helper.sh mentions the launcher's rank, PMIX_RANK"
    ]


def test_the_search_leaves_a_script_its_lock_on_a_file_that_it_is_given(mpi, tmp_path):
    script = """
import fcntl, os, sys
file = open(sys.argv[1])
fcntl.lockf(file, fcntl.LOCK_SH)
from mpi4py import MPI
assert "POSIX" in open(f"/proc/self/fdinfo/{file.fileno()}").read()
"""
    (tmp_path / "state").touch()
    assert not reasons(mpi, tmp_path, *mpi.command(2), sys.executable, "-c", script, "state")
