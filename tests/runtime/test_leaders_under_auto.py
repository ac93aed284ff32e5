"""Leaders in a job that has a roll call and no plan. The oracles are the library's results and the trunk's bytes."""

import dataclasses

import numpy as np
import pytest
from support.advising import repeated, two_locations
from support.planning import plan_of
from support.renumbering import new_roll_call, run_with, serving, shuffled
from support.runtime import EVERY_MPI, MIB, PROGRAMS, QUICK_MPIS, by_rank, number_after

from topomap.auto.leaders import offer_leaders
from topomap.launch.leader_table import LEADER_VARIABLES, LeaderUse, leader_use
from topomap.launch.renumbering.folder import Deadlines
from topomap.launch.renumbering.roll import Roll
from topomap.machine.node import Gpu

RANKS, ROUNDS = 8, 6
TRAFFIC = repeated("bcast", RANKS, MIB, 20, 5)
AS_LAUNCHED = plan_of(RANKS, two_locations())

on_open_mpi = pytest.mark.parametrize("mpi", ["openmpi4"], indirect=True)


def planner(new_rank, *, then=lambda roll: None):
    """Stands in for the search: the bed's hosts have two ranks each, and the order is given."""
    order = np.array(new_rank or range(RANKS), np.int32)
    launched = np.argsort(order)
    plan = dataclasses.replace(
        AS_LAUNCHED, **{name: getattr(AS_LAUNCHED, name)[launched] for name in ("slot", "host", "binding")}
    )

    def decide(roll):
        assert offer_leaders(roll, TRAFFIC, plan, order)
        then(roll)
        return order if new_rank else "no order is better"

    return decide


def launch(bed, mpi, folder, decide, *program, **options):
    """The job, what became of its leaders, and the bytes on the trunk."""
    hosts = ["--host" if mpi.name.startswith("openmpi") else "-hosts", "n0:2,n1:2,n2:2,n3:2"]
    call, before = new_roll_call(folder, **options), bed.trunk_bytes()
    with serving(call.folder, decide):
        line = [*mpi.command(RANKS), *hosts, *program]
        job = run_with(call, line, bed=bed, mpi=mpi, variables=LEADER_VARIABLES, timeout_s=200)
    assert "topomap" not in job.result.stderr
    return job, leader_use(call.folder, RANKS), bed.trunk_bytes() - before


def repeat(mpi, kind="bcast", size_bytes=MIB, rounds=ROUNDS):
    return [mpi.compile(PROGRAMS / "repeat.c"), kind, size_bytes, rounds]


@pytest.mark.parametrize("mpi", QUICK_MPIS, indirect=True)
def test_a_broadcast_crosses_the_trunk_once_renumbered_or_not_and_delivers_the_same(bed, mpi, tmp_path):
    plain, unused, plain_bytes = launch(bed, mpi, tmp_path, lambda _: "no order is better", *repeat(mpi))
    assert unused is None and plain_bytes > 1.4 * ROUNDS * MIB
    for order in (None, shuffled(RANKS)):
        job, use, trunk_bytes = launch(bed, mpi, tmp_path, planner(order), *repeat(mpi))
        assert (job.outcome.of(RANKS).order is None) == (order is None)
        assert use == LeaderUse(ROUNDS, ROUNDS) and trunk_bytes / ROUNDS / MIB == pytest.approx(1.05, abs=0.06)
        assert by_rank(job.stdout, "digest") == by_rank(plain.stdout, "digest") and by_rank(job.stdout, "digest")


@pytest.mark.parametrize(
    "mpi", ["openmpi4", pytest.param("mpich5", marks=pytest.mark.slow), *EVERY_MPI[2:]], indirect=True
)
def test_every_root_and_a_part_of_a_renumbered_world_get_the_right_results(bed, mpi, tmp_path):
    job, use, _ = launch(bed, mpi, tmp_path, planner(shuffled(RANKS)), mpi.compile(PROGRAMS / "large_calls.c"))
    assert use.led_calls == number_after(job.stdout, "checked") == 32


@on_open_mpi
def test_floats_stay_with_the_library_and_a_small_broadcast_makes_nobody_wait(bed, mpi, tmp_path):
    job, use, _ = launch(bed, mpi, tmp_path, planner(None), mpi.compile(PROGRAMS / "careless.c"))
    assert "done" in job.stdout and use == LeaderUse(1, 42)


def cut_table(roll):
    table = roll.folder / "leaders"
    table.write_bytes(table.read_bytes()[:-1])


def misplace_a_rank(roll):
    table = roll.folder / "leaders"
    table.write_bytes(table.read_bytes()[:12] + b"\xff" * 4 + table.read_bytes()[16:])


@on_open_mpi
@pytest.mark.parametrize("damage", [cut_table, misplace_a_rank])
def test_a_damaged_table_leaves_every_rank_with_the_library(bed, mpi, damage, tmp_path):
    job, use, _ = launch(bed, mpi, tmp_path, planner(shuffled(RANKS), then=damage), *repeat(mpi, rounds=1))
    assert use is None and job.outcome.of(RANKS).order is not None and len(by_rank(job.stdout, "digest")) == RANKS


@on_open_mpi
@pytest.mark.parametrize(
    "change",
    ["unset TOPOMAP_LEADERS", "unset LD_PRELOAD", "export LD_PRELOAD=$LD_PRELOAD:$0"],
    ids=["its variable", "the preload", "a profiling tool"],
)
def test_one_rank_that_cannot_take_part_leaves_every_rank_with_the_library(bed, mpi, change, tmp_path):
    tool = tmp_path / "tool.c"
    tool.write_text("#include <mpi.h>\nint MPI_Barrier(MPI_Comm comm) { return PMPI_Barrier(comm); }\n")
    script = f'[ "$OMPI_COMM_WORLD_RANK" != 5 ] || {change}; exec "$@"'
    program = ["sh", "-c", script, mpi.compile(tool, "-shared", "-fPIC"), *repeat(mpi, rounds=1)]
    deadlines = Deadlines(presence_s=2 if "unset LD" in change else 30, silence_s=30)
    job, use, _ = launch(bed, mpi, tmp_path, planner(None), *program, deadlines=deadlines)
    assert use is None and len(by_rank(job.stdout, "digest")) == RANKS
    assert job.outcome.of(RANKS).planner_answered == ("unset LD" not in change)


def test_leaders_are_offered_only_for_large_calls_on_hosts_without_gpus_and_only_when_asked(tmp_path):
    roll, order = Roll((), (), np.zeros(0, np.int32), tmp_path), np.arange(RANKS)
    (node,) = AS_LAUNCHED.cluster.types
    with_gpu = (dataclasses.replace(node, gpus=(Gpu("cuda0", (), "nvidia", 0),)),)
    on_gpus = dataclasses.replace(AS_LAUNCHED, cluster=dataclasses.replace(AS_LAUNCHED.cluster, types=with_gpu))
    assert not offer_leaders(roll, TRAFFIC, on_gpus, order)
    assert not offer_leaders(roll, repeated("bcast", RANKS, 60_000, 2000, 5), AS_LAUNCHED, order)
    assert offer_leaders(roll, TRAFFIC, AS_LAUNCHED, order, apply=False)
    assert not list(tmp_path.iterdir())
