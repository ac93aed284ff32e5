"""Whatever fails on topomap's side, the job runs unchanged, and one line says why."""

import shlex

import pytest
from support.auto import AutoJob, AutoRun, partners_on_two_hosts
from support.mpis import get_mpi


@pytest.fixture
def job(bed, tmp_path):
    """One that its next run would renumber."""
    job = partners_on_two_hosts(get_mpi("openmpi4"), bed, tmp_path)
    job.options = ["--name", "partners"]
    job.run()
    return job


def assert_unchanged(run: AutoRun, reason: str) -> None:
    assert run.together == 0
    assert "unchanged" in run.lines[0]
    assert reason in run.lines[0]


def through_script(job: AutoJob, script: str) -> None:
    """Each rank runs this first."""
    job.line[-1:-1] = ["sh", "-c", f'{script}; exec "$0"']


@pytest.mark.parametrize("host", ["n0", "n1"])
def test_a_host_without_the_preload(job, host):
    through_script(job, f'[ "$(hostname)" != {host} ] || unset LD_PRELOAD')
    run = job.run()
    assert_unchanged(run, "lack the preload")
    assert len(run.lines) == 1
    del job.line[-4:-1]
    assert job.run().together == 4


@pytest.mark.parametrize("signal", ["KILL", "STOP"])
def test_a_dead_planner(job, signal):
    others = "$(cat /proc/$PPID/task/*/children)"
    job.line[:0] = ["sh", "-c", f'for p in {others}; do [ $p = $$ ] || kill -{signal} $p; done; exec "$@"', "-"]
    variables = "LD_PRELOAD;TOPOMAP_TRACE;TOPOMAP_ROLL_FOLDER;TOPOMAP_ROLL_CALL"
    assert_unchanged(job.run(env={"OMPI_MCA_mca_base_env_list": variables}), "planner")


@pytest.mark.parametrize("suffix", ["json", "npz"])
def test_a_damaged_history_which_then_heals(job, suffix):
    [file] = job.history.glob(f"*/*/4-ranks/*.{suffix}")
    file.write_bytes(file.read_bytes()[:100])
    assert_unchanged(job.run(), file.name)
    assert job.run().together == 4


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_full_disk(job, when):
    """The history is a small file system that only this host's processes see, so all ranks run here."""
    history, fill = shlex.quote(str(job.history)), f"cat /dev/zero >{shlex.quote(str(job.history))}/filler 2>/dev/null"
    mount = f"cp -a {history} kept && mount -t tmpfs -o size=1m none {history} && cp -a kept/. {history}"
    job.line = [*job.mpi.command(4), job.line[-1]]
    if when == "during":
        job.line[:0] = ["sh", "-c", f'{fill}; exec "$@"', "-"]
    script = f'{mount} && {{ {fill if when == "before" else ":"}; exec "$@"; }}'
    run = AutoRun(job.bed.run(["unshare", "-m", "sh", "-c", script, "-", *job.argv], mpi=job.mpi, cwd=job.folder))
    assert run.together == 4
    assert len(run.lines) == 1
    assert run.lines[0].startswith("The job ran unchanged:")
    assert "No space left" in run.lines[0] or "is full" in run.lines[0]


def test_a_history_that_is_a_file(tmp_path):
    job = AutoJob(tmp_path, ["echo", "ran"])
    job.history.write_text("mine")
    run = job.run()
    assert (run.result.stdout, job.history.read_text()) == ("ran\n", "mine")
    assert len(run.lines) == 1
    assert "--history" in run.lines[0]


def test_a_fabric_that_cannot_be_read(job):
    job.options += ["--fabric", "missing.conf"]
    assert_unchanged(job.run(), "missing.conf")


def test_a_broken_configuration_costs_one_more_line(job):
    (job.folder / "config.toml").write_text("fabrik = 'x'\n")
    run = job.run(env={"TOPOMAP_CONFIG": job.folder / "config.toml"})
    assert run.together == 4
    assert "'fabric' is the nearest" in run.lines[-1]
