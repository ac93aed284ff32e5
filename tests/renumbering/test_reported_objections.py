"""One rank's objection keeps all ranks where they are, and reaches the parent in any run."""

import pytest
from support.renumbering import new_roll_call, rotated, run_renumbered, run_with
from support.roster import assert_stayed, fault, on_two_hosts, printed_order, quick_on, roster, where


def told(job):
    assert all("reads its rank" in objection.reason for objection in job.outcome.objections)
    return [(objection.ranks, objection.rank, objection.is_late) for objection in job.outcome.objections]


@pytest.mark.parametrize("mpi", quick_on("openmpi4", "mpich5"), indirect=True)
def test_one_rank_that_objects_keeps_all_in_place(mpi, bed, tmp_path):
    line = [*on_two_hosts(mpi), *where("3", "export OBJECTS=early"), roster(mpi)]
    job = run_renumbered(line, rotated, tmp_path, check=False, bed=bed, mpi=mpi)
    assert_stayed(job, 4, "on rank 3, the program reads its rank")
    assert told(job) == [(4, 3, False)]


@pytest.mark.parametrize("mpi", quick_on("openmpi4"), indirect=True)
@pytest.mark.parametrize("moment", ["never", "early", "late"])
def test_a_first_run_reports_objections_and_calls_no_roll(mpi, moment, tmp_path):
    line = [*mpi.command(3), *where("1", f"export OBJECTS={moment}"), roster(mpi)]
    job = run_with(new_roll_call(tmp_path, calling=False), line, mpi=mpi)
    assert printed_order(job.stdout) == [0, 1, 2]
    assert job.outcome.worlds == ()
    assert told(job) == ([] if moment == "never" else [(3, 1, moment == "late")])


@pytest.mark.parametrize("mpi", ["openmpi4"], indirect=True)
def test_only_one_rank_of_each_host_tries_to_write_its_objection(mpi, bed, tmp_path):
    line = [*on_two_hosts(mpi), *fault(mpi, "*", "refuse", name="objections/"), roster(mpi)]
    job = run_with(new_roll_call(tmp_path, calling=False), line, variables={"OBJECTS": "late"}, bed=bed, mpi=mpi)
    assert job.result.stderr.count("struck") == 2
