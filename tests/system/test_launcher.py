"""Launchers and MPI libraries are recognised, and carry variables to remote ranks."""

import os
import sys

import pytest
from support.commands import ROOT, require

from topomap.base.errors import TopomapError
from topomap.system.launchers.detect import find_launcher, recognise, require_launcher
from topomap.system.launchers.line import pass_variables
from topomap.system.launchers.slurm import Srun
from topomap.system.mpi.detection import find_mpi
from topomap.system.process import Command

AWKWARD = "a b,c:$HOME;'d"
SHOW = ["sh", "-c", 'echo "$(hostname)=$CARRIED"']


@pytest.fixture
def loaded(mpi, monkeypatch):
    """The MPI, with its module loaded into this process."""
    monkeypatch.setenv("PATH", mpi.env["PATH"])
    return mpi


def test_the_launcher_and_library_first_on_path_are_found(loaded):
    launcher, library = find_launcher(), find_mpi()
    assert launcher.name == library.name == loaded.launcher
    assert launcher.version[:2] == library.version[:2]
    assert recognise(["time", "-p", "mpiexec", "-n", "2", "./app"])[0] == 2


def test_under_srun_the_library_is_that_of_the_mpirun_on_path(loaded):
    assert find_mpi(launcher=Srun()).name == loaded.launcher


def test_a_program_names_its_own_library_whatever_is_on_path(mpi):
    assert find_mpi(program=str(mpi.compile(ROOT / "examples/halo.c"))).name == mpi.launcher


def test_variables_reach_one_task_on_each_host(loaded, bed):
    start = find_launcher().one_task_per_host(["n2", "n1", "n3"])
    command = pass_variables(start.then(*SHOW), {"CARRIED": AWKWARD})
    lines = bed.run(["sh", "-c", command], mpi=loaded).stdout.splitlines()
    assert sorted(lines) == [f"n{host}={AWKWARD}" for host in (1, 2, 3)]


def test_variables_reach_every_program_of_a_job(loaded, bed):
    first, second = ["-hosts", "n1,n2", "-ppn", "1"], []
    if loaded.name.startswith("openmpi"):
        first, second = ["--host", "n1"], ["--host", "n2"]
    argv = ["mpiexec", *first, "-n", "1", *SHOW, ":", *second, "-n", "1", *SHOW]
    lines = bed.run(
        ["sh", "-c", pass_variables(Command(tuple(argv)), {"CARRIED": "x"})], mpi=loaded
    ).stdout.splitlines()
    assert sorted(lines) == ["n1=x", "n2=x"]


@pytest.mark.parametrize("export", [[], ["--export=NONE"], ["--export", "PATH"]])
def test_variables_pass_srun_whatever_the_user_exports(slurm_bed, export):
    start = Srun().one_task_per_host(["n1", "n3"])
    command = pass_variables(start.then(*export, "/bin/sh", *SHOW[1:]), {"CARRIED": AWKWARD})
    assert sorted(slurm_bed.run(["sh", "-c", command]).stdout.splitlines()) == [f"n1={AWKWARD}", f"n3={AWKWARD}"]


@pytest.mark.parametrize("options", [["-n", "2"], ["-J", "test", "--export=NONE"], ["--overlap"]])
def test_the_programs_own_export_option_is_left_alone(options):
    require("srun")
    argv = pass_variables(Command(("srun", *options, "/bin/echo", "--export=out.h5")), {"CARRIED": "x"}).argv
    assert argv == ("srun", *(word.replace("NONE", "CARRIED") for word in options), "/bin/echo", "--export=out.h5")


def test_a_missing_launcher_or_library_comes_with_a_remedy(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    with pytest.raises(TopomapError, match="load your MPI module"):
        require_launcher()
    with pytest.raises(TopomapError, match="not an MPI library"):
        find_mpi(sys.executable)


@pytest.mark.parametrize("name", ["mpirun.sh", "mpirun_job", "mpiexec-all"])
def test_a_users_script_is_not_run_to_learn_whether_it_is_a_launcher(name, tmp_path):
    (tmp_path / name).write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    (tmp_path / name).chmod(0o755)
    assert recognise([str(tmp_path / name)]) is None
    assert not (tmp_path / "ran").exists()
