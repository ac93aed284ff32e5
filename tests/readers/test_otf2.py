"""OTF2 archives: EZTrace's own, and ones written here in Score-P's manner."""

import contextlib

import _otf2
import otf2
import pytest
from otf2.enums import CollectiveOp, GroupType, Paradigm, RmaAtomicType
from support import commands
from support.mpis import get_mpi
from support.tracing import KNOWN_RING, PROGRAMS, expanded, matrix, trace

from topomap.base.errors import TopomapError
from topomap.trace.readers.formats import read_traffic

NO_ROOT = 2**32 - 1


@pytest.fixture
def score_p(tmp_path):
    """Three ranks, of which the last has a second thread. Collectives give totals over all members."""
    with otf2.writer.open(str(tmp_path / "scorep"), timer_resolution=1) as archive:
        _otf2.Archive_SetCreator(archive.handle, "Score-P 8.4")
        define = archive.definitions
        node = define.system_tree_node("node")
        processes = [define.location_group(f"rank {rank}", system_tree_parent=node) for rank in range(3)]
        threads = [define.location("main", group=process) for process in processes]

        def group(name, members, kind=GroupType.COMM_GROUP):
            return define.group(name, group_type=kind, paradigm=Paradigm.MPI, members=members)

        group("ranks", threads, GroupType.COMM_LOCATIONS)
        world = define.comm("world", group("world", [0, 1, 2]))
        backwards = define.comm("backwards", group("backwards", [2, 1, 0]))
        alone = define.comm("self", group("self", [], GroupType.COMM_SELF))
        window = define.rma_win("window", backwards)
        writers = [archive.event_writer_from_location(thread) for thread in threads]
        writers[0].mpi_send(1, 0, backwards, 0, 100)
        writers[0].mpi_isend(2, 2, world, 0, 1000, 1)
        writers[1].mpi_send(1, 0, alone, 0, 7)
        writers[1].rma_put(2, window, 0, 64, 1)
        writers[1].rma_get(3, window, 2, 32, 2)
        writers[1].rma_atomic(4, window, 0, RmaAtomicType.COMPARE_AND_SWAP, 8, 4, 3)
        archive.event_writer_from_location(define.location("helper", group=processes[2])).mpi_send(1, 1, world, 0, 5)
        for rank, writer in enumerate(writers):
            writer.mpi_collective_end(5, CollectiveOp.ALLREDUCE, world, NO_ROOT, 3 * 8, 3 * 8)
            writer.mpi_collective_end(6, CollectiveOp.BCAST, backwards, 0, 3 * 100 * (rank == 2), 100)
            writer.mpi_collective_end(7, CollectiveOp.SCAN, world, NO_ROOT, (3 - rank) * 1000, (rank + 1) * 1000)
            writer.mpi_collective_end(8, CollectiveOp.CREATE_HANDLE, world, NO_ROOT, 0, 0)
    return tmp_path / "scorep"


def test_score_p_s_events_become_world_ranks_and_blocks(score_p):
    traffic = read_traffic(score_p)
    assert traffic == read_traffic(score_p / "traces.otf2")
    assert matrix(traffic.select(kind="p2p").pairs) == {(0, 2): (1100, 2), (1, 1): (7, 1), (2, 1): (5, 1)}
    assert matrix(traffic.select(kind="rma").pairs) == {(1, 2): (72, 2), (0, 1): (32, 1), (2, 1): (4, 1)}
    assert matrix(traffic.select(message_bytes=(512, 1024)).pairs) == {(0, 2): (1000, 1)}
    upwards = dict.fromkeys([(0, 1), (0, 2), (1, 2)], (1008, 2))
    assert expanded(traffic.select(kind="collective")) == upwards | {(1, 0): (8, 1), (2, 0): (108, 2), (2, 1): (108, 2)}


@pytest.mark.parametrize("name", ["traces.otf2", "traces.def", "traces/1.evt"])
@pytest.mark.parametrize("damage", ["cut", "removed"])
def test_a_damaged_archive_is_refused(score_p, name, damage):
    if damage == "cut":
        (score_p / name).write_bytes((score_p / name).read_bytes()[:30])
    else:
        (score_p / name).unlink()
    with pytest.raises(TopomapError):
        read_traffic(score_p / "traces.otf2")


def test_eztrace_and_our_tracer_agree_on_collectives(tmp_path):
    commands.require("eztrace")
    mpi = get_mpi("openmpi4")
    names = ("barrier", "bcast", "reduce", "allreduce", "gather", "scatter", "allgather", "allgatherv", "alltoall")
    calls = [word for size, name in enumerate((*names, "reduce_scatter"), 1) for word in (name, 4 << size)]
    program = mpi.compile(PROGRAMS / "collective_calls.c")
    mpi.run(3, "eztrace", "-t", "openmpi", program, *calls, cwd=tmp_path)
    ours, _ = trace(mpi, tmp_path, program, *calls, ranks=3)
    assert len(expanded(ours)) == 6
    assert expanded(read_traffic(tmp_path / "collective_calls_trace")) == expanded(ours)


def test_eztrace_s_record_of_known_traffic(shared_data):
    traffic = read_traffic(shared_data / "traffic/otf2/known-default")
    assert matrix(traffic.pairs) == KNOWN_RING | {(2, 0): (2560, 5), (3, 1): (2560, 5)}
    assert [(c.operation, c.calls, c.bytes.tolist()) for c in traffic.collectives] == [("allreduce", 3, [3072])]
    everything = matrix(read_traffic(shared_data / "traffic/otf2/known-all").pairs)
    assert (everything[0, 3], everything[1, 0]) == ((4900, 7), (80, 1))


@contextlib.contextmanager
def score_p_job(folder, ranks):
    """Gives the definitions, the world and a writer for each rank."""
    with otf2.writer.open(str(folder), timer_resolution=1) as archive:
        _otf2.Archive_SetCreator(archive.handle, "Score-P 8.4")
        define = archive.definitions
        node = define.system_tree_node("node")
        processes = [define.location_group(f"rank {rank}", system_tree_parent=node) for rank in range(ranks)]
        threads = [define.location("main", group=process) for process in processes]
        define.group("ranks", group_type=GroupType.COMM_LOCATIONS, paradigm=Paradigm.MPI, members=threads)
        members = define.group("world", group_type=GroupType.COMM_GROUP, paradigm=Paradigm.MPI, members=threads)
        yield define, define.comm("world", members), [archive.event_writer_from_location(one) for one in threads]


@pytest.mark.parametrize("ranks", [2, 5, 8])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_scan_is_one_call_of_its_size_in_place_or_not(tmp_path, ranks, in_place):
    with score_p_job(tmp_path / "job", ranks) as (_, world, writers):
        for rank, writer in enumerate(writers):
            sent, received = (ranks - rank - in_place) * 1024, (rank + 1 - in_place) * 1024
            writer.mpi_collective_end(1, CollectiveOp.SCAN, world, NO_ROOT, sent, received)
    collectives = read_traffic(tmp_path / "job").collectives
    assert [(c.operation, c.calls, c.bytes.tolist()) for c in collectives] == [("scan", 1, [1024])]


@pytest.mark.parametrize("operation", [CollectiveOp.ALLREDUCE, CollectiveOp.REDUCE_SCATTER_BLOCK], ids=str)
@pytest.mark.parametrize(
    ("ranks", "size", "in_place", "in_doubt"),
    [(8, 8, True, False), (3, 1000, True, False), (8, 8, False, False), (8, 1024, True, True), (4, 24, False, True)],
)
def test_a_call_in_place_has_its_whole_size(tmp_path, operation, ranks, size, in_place, in_doubt):
    with score_p_job(tmp_path / "job", ranks) as (_, world, writers):
        for writer in writers:
            writer.mpi_collective_end(1, operation, world, NO_ROOT, *[(ranks - in_place) * size] * 2)
    traffic = read_traffic(tmp_path / "job")
    assert [(c.calls, set(c.bytes.tolist())) for c in traffic.collectives] == [(1, {size})]
    assert ("in place" in "".join(traffic.notes)) == in_doubt


@pytest.mark.parametrize("called", [False, True])
def test_neighbourhood_collectives_are_said_to_be_missing_if_they_ran(tmp_path, called):
    with score_p_job(tmp_path / "job", 4) as (define, world, writers):
        halo, other = (define.region(name, paradigm=Paradigm.MPI) for name in ("MPI_Ineighbor_alltoallv", "MPI_Send"))
        writers[0].mpi_send(1, 1, world, 0, 8)
        writers[3].enter(2, halo if called else other)
        writers[3].leave(3, halo if called else other)
    notes = read_traffic(tmp_path / "job").notes
    assert ["MPI_Ineighbor_alltoallv is missing" in note for note in notes] == [True] * called
