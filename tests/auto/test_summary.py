"""What the summary says must be true of the run, and its next step must work."""

import re
import shlex

import pytest
from support import commands
from support.auto import PARTNERS, AutoJob, partners_on_two_hosts
from support.mpis import get_mpi

from topomap.machine.described_cluster import faulty_option
from topomap.machine.load import MachineOptions
from topomap.trace.history.store import History


def local_job(folder, ranks):
    mpi = get_mpi("openmpi4")
    return AutoJob(folder, [*mpi.command(ranks), mpi.compile(PARTNERS)], mpi)


def test_a_job_that_cannot_move_is_promised_nothing_and_its_report_command_works(tmp_path):
    run = local_job(tmp_path, 1).run()
    assert run.lines[0] == "Traced 1 rank on 1 host. Renumbering needs at least 3, since rank 0 stays."
    _, *arguments = shlex.split(re.fullmatch("Next: `(.*)` shows where the time went.", run.lines[-1])[1])
    commands.topomap(*arguments, cwd=tmp_path)
    assert "partners" in (tmp_path / "report.html").read_text()


def test_the_configured_history_is_called_by_its_short_word(tmp_path):
    job = local_job(tmp_path, 1)
    assert "`topomap report history --name " in job.run(env={"TOPOMAP_HISTORY": job.history}).said


def test_a_launcher_that_makes_each_process_a_job_of_its_own_is_named(slurm_bed, tmp_path):
    mpi = get_mpi("mpich4")
    job = AutoJob(tmp_path, ["srun", "--mpi=none", "-N2", "-n2", mpi.compile(PARTNERS)], mpi, slurm_bed)
    assert "each of the 2 processes ran as a job of its own" in job.run().lines[-1]


def test_a_first_run_says_what_will_hold_the_next_one(tmp_path):
    run = local_job(tmp_path, 4).run(env={"COMPUTING": 1})
    assert run.lines[1].startswith("The next run will keep this order too: the job spends only")
    assert "again" not in run.said


def test_a_first_run_names_a_faulty_option(tmp_path):
    job = local_job(tmp_path, 1)
    job.options = ["--fabric", "missing.conf"]
    assert job.run().lines[-1].startswith("Next: correct --fabric: missing.conf")


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"node": "missing.xml"}, "--node"),
        ({"node": "local", "fabric": "none", "hosts": "n[0-3]"}, None),
        ({"node": commands.ROOT / "examples/node.xml", "fabric": commands.ROOT / "examples/topology.conf"}, None),
        ({"fabric": commands.ROOT / "examples/node.xml"}, "--fabric"),
        ({"fabric": "/dev/zero"}, None),
        ({"hosts": "n0,n2"}, "--hosts"),
    ],
)
def test_each_machine_option_is_checked(options, flag):
    found = faulty_option(MachineOptions(**options), ["n0", "n1"])
    assert (found and found[0]) == flag


def test_arguments_that_are_new_in_every_run_bring_the_advice_to_name_the_job(tmp_path):
    job = local_job(tmp_path, 4)
    runs = [AutoJob(tmp_path, [*job.line, f"log.{number}"], job.mpi).run() for number in range(3)]
    assert ["--name" in run.lines[-1] for run in runs] == [False, False, True]


def test_a_script_s_smaller_job_is_not_called_unchanged(slurm_bed, tmp_path):
    mpi = get_mpi("openmpi4")
    small, large = (partners_on_two_hosts(mpi, slurm_bed, tmp_path, ranks=ranks) for ranks in (4, 6))
    small.options = ["--name", "steps"]
    small.run()
    small.line = ["sh", "-c", " && ".join(shlex.join(map(str, job.line)) for job in (small, large))]
    run = small.run()
    assert run.together == 4
    assert run.lines[0] == "Renumbered 2 of 4 ranks in one of the line's smaller jobs."


def test_a_short_job_is_told_that_its_time_includes_the_planning(bed, tmp_path):
    job = partners_on_two_hosts(get_mpi("openmpi4"), bed, tmp_path)
    _, second = job.run(), job.run()
    record = History(job.history).jobs()[0].runs[-1]
    assert ("of planning." in second.lines[1]) == (record.treatment.planning_s >= 0.05 * record.run_s)


def test_a_history_may_have_any_path(mpi, bed, tmp_path):
    """It travels in the ranks' variables, to other hosts too."""
    job = partners_on_two_hosts(mpi, bed, tmp_path)
    job.options = ["--history", tmp_path / "a b,c;d=$e`f`'g\"h:%j\\ü\udcff*"]
    assert [job.run(input="word\n").together for _ in range(2)] == [0, 4]
