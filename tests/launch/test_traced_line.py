"""`run` launches as the traced job was launched, or says what differs."""

import shlex

import pytest
from support.commands import ROOT, TOPOMAP
from support.mpis import get_mpi

from topomap.system.launchers.detect import find_launcher
from topomap.system.launchers.line import LaunchLine

SALLOC = ["salloc", "--quiet", "--nodes=2", "--nodelist=n[1-2]", "--ntasks-per-node=2", "--exclusive"]
COMMAND = shlex.join(TOPOMAP)


@pytest.fixture
def app(tmp_path):
    """A halo exchange in a script that needs a variable, and reports its local rank under Slurm."""
    halo = get_mpi("openmpi4").compile(ROOT / "examples/halo.c")
    path = tmp_path / "app"
    path.write_text(f'#!/bin/sh\necho "local $SLURM_LOCALID $NEEDED"\nexec {halo} "$@" 1000 1 >/dev/null\n')
    path.chmod(0o755)


def test_a_job_that_was_traced_under_srun_runs_under_srun(app, slurm_bed, tmp_path):
    here = {"mpi": get_mpi("openmpi4"), "cwd": tmp_path}
    steps = f"{COMMAND} trace -o trace -- srun --mpi=pmix ./app 2 2 >&2; {COMMAND} run --traffic trace -- ./app 2 2"
    ran = slurm_bed.run([*SALLOC, "sh", "-ec", steps], **here)
    assert sorted(ran.stdout.split()) == ["0", "0", "1", "1", *["local"] * 4]
    assert "differs from the traced" not in ran.stderr
    other = slurm_bed.run(
        [*SALLOC, *TOPOMAP, "run", "--traffic", "trace", "--launcher", "openmpi4", "--", "./app", 2, 2], **here
    )
    assert "`srun --mpi=pmix ./app 2 2`: Open MPI 4.1" in other.stderr
    assert "starts it in place of Slurm" in other.stderr


def test_a_variable_that_mpirun_passed_on_reaches_the_other_hosts_again(app, bed, tmp_path):
    here = {"mpi": get_mpi("openmpi4"), "cwd": tmp_path, "env": {"NEEDED": "yes"}}
    line = ["mpirun", "--host", "n1,n2", "-x", "NEEDED", "--mca", "coll_tuned_priority", "31", "./app", 2, 1]
    bed.topomap("trace", "-o", "trace", "--", *line, **here)
    bed.topomap("place", "trace", "--node", "local", "--hosts", "n[1-2]", "-o", "plan", **here)
    ran = bed.topomap("run", "plan", "--", "./app", 2, 1, **here)
    assert ran.stdout == bed.run(["plan/launch.sh", "./app", 2, 1], **here).stdout == "local  yes\n" * 2
    assert "it lacks `--mca coll_tuned_priority 31`" in ran.stderr


@pytest.mark.parametrize(
    ("line", "own_args", "carried", "lacking"),
    [
        ("mpirun -np 8 --map-by ppr:2:node --bind-to core --hostfile ./hosts app -x 1", "", "", ""),
        ("mpirun -x A -x B= -n 2 app", "", "-x A", "-x B="),
        ("mpirun -x A -x B= -n 2 app", "-x A=1 -x B=2", "", ""),
        ("env A= mpirun --mca plm_rsh_agent evil --oversubscribe app -n 1", "", "", "env A= --mca plm_rsh_agent evil"),
        ("mpirun -prtemca a b -x A app", "", "-x A", "-prtemca a b"),
        ("srun -N2 -n8 --mpi pmi2 --cpu-bind=cores --gpus-per-task=1 app", "", "--mpi=pmi2", "--gpus-per-task=1"),
        ("srun --mpi=pmi2 -l app", "--mpi=pmix -l", "", "--mpi=pmi2"),
    ],
)
def test_what_is_carried_over_and_what_is_said(line, own_args, carried, lacking, load_mpi):
    load_mpi("openmpi4")
    traced, launcher = (
        LaunchLine.of(line.split(), ["./app"], traced=True),
        find_launcher("slurm" if "srun" in line else "openmpi4"),
    )
    assert traced.carried(launcher, own_args.split()) == tuple(carried.split())
    said = traced.differences(launcher, [*carried.split(), *own_args.split()], ["./app"])
    assert [text.split("`")[1] for text in said] == [lacking] * bool(lacking)


@pytest.mark.parametrize("line", ["mpirun -n 2 ./select_gpu ./app", "mpirun --mca a b select_gpu app", "./job.sh"])
def test_a_wrapper_or_script_that_is_left_out_is_said(line, load_mpi):
    load_mpi("openmpi4")
    said = LaunchLine.of(line.split(), ["./app"], traced=True).differences(
        find_launcher("openmpi4"), ["--mca", "a", "b"], ["./app"]
    )
    assert len(said) == 1
    assert said[0].endswith("select_gpu" if "gpu" in line else "started by mpirun")
