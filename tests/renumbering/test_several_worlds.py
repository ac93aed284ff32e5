"""A line may start many jobs. The ranks of two must never add up to one roll."""

import shlex

import pytest
from support.mpis import get_mpi
from support.renumbering import fixed, new_roll_call, rotated, run_renumbered, run_with, serving
from support.roster import PROGRAMS, assert_renumbered, assert_stayed, printed_order, quick_on, roster, srun, where

from topomap.launch.renumbering.folder import Deadlines

NO_PRELOAD = "unset LD_PRELOAD"


def line(*parts):
    return shlex.join(str(word) for part in parts for word in part)


def at_once(first, second):
    return f"{first} & other=$!; {second}; wait $other"


def private_temporary_folder(tmp_path, name):
    """Two of Open MPI's launchers that start at once race to make their common folder."""
    (tmp_path / name).mkdir()
    return ["env", f"TMPDIR={tmp_path / name}"]


def run_script(script, tmp_path, presence_s=30, **options):
    call = new_roll_call(tmp_path, deadlines=Deadlines(presence_s, 30, 30))
    with serving(call.folder, fixed(rotated)):
        return run_with(call, ["sh", "-ec", script], timeout_s=100, **options)


def halves(launch, mpi, tmp_path):
    """Two jobs at once: one has the preload only on rank 0, and the other only on rank 1."""
    return at_once(
        *(
            line(private_temporary_folder(tmp_path, name), launch, where(absent, NO_PRELOAD), [roster(mpi), name])
            for name, absent in (("a", "1"), ("b", "0"))
        )
    )


def assert_halves_stayed(job):
    assert printed_order(job.stdout, "a") == printed_order(job.stdout, "b") == [0, 1]
    reasons = sorted(world.why_not.partition(" the roll")[0] for world in job.outcome.worlds)
    assert reasons == ["rank 0 did not answer", "rank 1 did not answer"]


@pytest.mark.parametrize("mpi", quick_on("openmpi5", "mpich4"), indirect=True)
def test_jobs_in_turn_and_at_once_are_each_renumbered(mpi, tmp_path):
    sizes = {"a": 2, "b": 2, "c": 3, "d": 2}
    a, b, c, d = (
        line(private_temporary_folder(tmp_path, name), mpi.command(size), [roster(mpi), name])
        for name, size in sizes.items()
    )
    job = run_script(f"{at_once(a, b)}; {at_once(c, d)}", tmp_path, mpi=mpi)
    assert [printed_order(job.stdout, name) for name in sizes] == [rotated(size) for size in sizes.values()]
    assert sorted(world.order.tolist() for world in job.outcome.worlds) == sorted(map(rotated, sizes.values()))


def test_two_half_present_jobs_do_not_make_one_roll(mpi, tmp_path):
    assert_halves_stayed(run_script(halves(mpi.command(2), mpi, tmp_path), tmp_path, presence_s=1, mpi=mpi))


@pytest.mark.parametrize("mpi", [pytest.param("openmpi4", marks=pytest.mark.slow), "mpich5"], indirect=True)
def test_nor_do_two_steps_of_one_slurm_job(mpi, slurm_bed, tmp_path):
    script = halves(srun(mpi, "--overlap", "-N2", "-n2"), mpi, tmp_path)
    allocated = line(["salloc", "-N2", "--overcommit", "sh", "-ec", script])
    assert_halves_stayed(run_script(allocated, tmp_path, presence_s=1, bed=slurm_bed, mpi=mpi))


@pytest.mark.parametrize("mpi", quick_on("mpich4"), indirect=True)
def test_nor_do_two_jobs_that_inherit_the_variables_of_one_step(mpi, tmp_path):
    """As if each of the two tasks of an srun had started a job of two ranks."""
    task = "export SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=${PMI_RANK:-$PMIX_RANK}"
    script = halves([*mpi.command(2), *where("*", task)], mpi, tmp_path)
    assert_halves_stayed(run_script(script, tmp_path, presence_s=1, mpi=mpi))


@pytest.mark.parametrize("mpi", ["openmpi4", "mpich5"], indirect=True)
def test_a_librarys_own_launcher_inside_a_slurm_job(mpi, slurm_bed, tmp_path):
    """Its daemons are the tasks of a step, and the ranks inherit that step's variables."""
    spread = ["--host", "n1,n0"] if mpi.name == "openmpi4" else ["-hosts", "n1,n0", "-ppn", "1"]
    argv = ["salloc", "-N2", "-w", "n0,n1", *mpi.command(2), *spread, roster(mpi)]
    assert_renumbered(run_renumbered(argv, rotated, tmp_path, bed=slurm_bed, mpi=mpi), [1, 0])


def test_a_job_with_the_identity_of_an_earlier_one_does_not_take_its_verdict(bed, tmp_path):
    """With one port to choose from, each of Hydra's jobs has the same identity."""
    mpi = get_mpi("mpich5")
    jobs = {"a": [], "b": [], "c": where("0", NO_PRELOAD), "d": where("1", NO_PRELOAD)}
    brief = ["env", "TOPOMAP_ROLL_CALL=300:30000:30000"]
    script = "\n".join(
        line(brief if how else [], mpi.command(2), how, [roster(mpi), name]) for name, how in jobs.items()
    )
    job = run_script(script, tmp_path, bed=bed, mpi=mpi, env={"MPIEXEC_PORT_RANGE": "20000:20000"})
    assert [printed_order(job.stdout, name) for name in jobs] == [[1, 0], [1, 0], [0, 1], [0, 1]]
    assert len(list(tmp_path.glob("roll-*/calls/*"))) == 1


def test_a_job_that_cannot_be_told_from_others_stays(tmp_path):
    mpi = get_mpi("mpich4")
    job = run_renumbered([*mpi.command(2), "-pmi-port", roster(mpi)], rotated, tmp_path, check=False, mpi=mpi)
    assert_stayed(job, 2, "no way to tell their job from another")


@pytest.mark.parametrize("mpi", ["openmpi4", "mpich5"], indirect=True)
def test_singletons_and_spawned_jobs_stay_out(mpi, tmp_path):
    spawner = mpi.compile(PROGRAMS / "spawner.c")
    script = f"{line([roster(mpi), 'alone'])}; {line(mpi.command(1), [spawner, roster(mpi)])}"
    job = run_script(script, tmp_path, mpi=mpi)
    assert printed_order(job.stdout, "alone") == [0]
    assert printed_order(job.stdout, "spawned") == [0, 1]
    assert job.outcome.worlds == ()
