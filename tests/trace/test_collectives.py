"""The collective models, against what any correct algorithm must do and against counts from the literature."""

import itertools
import math
import tracemalloc
import weakref

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path
from support.tracing import expanded, matrix

from topomap.base.errors import TopomapError
from topomap.system.mpi.detection import family_of
from topomap.trace import collectives
from topomap.trace.flows import flows_of
from topomap.trace.models import MODELS
from topomap.trace.tables import NO_ROOT, OPERATIONS, ROOTED_OPERATIONS, Collective, Group, Pairs
from topomap.trace.traffic import TRAFFIC_FORMAT, Traffic

SIZES = (2, 3, 4, 6, 8, 13, 16, 40, 64, 130, 300)
BLOCKS = (16, 3072, 49152, 3 << 20)


def one_call(operation, members, block_bytes, *, root=1, calls=1, library=""):
    members = np.arange(members) if isinstance(members, int) else np.array(members)
    root = root if operation in ROOTED_OPERATIONS else NO_ROOT
    call = Collective(operation, 0, root, 0, calls, np.atleast_1d(block_bytes) * calls)
    return Traffic(
        int(members.max()) + 1, Pairs.empty(), groups=(Group(members),), collectives=(call,), mpi_library=library
    )


def needs(operation, size):
    """Which member needs whose data, and how many blocks each must at least receive."""
    src, dst = np.indices((size, size))
    if operation in ("bcast", "scatter", "scatterv"):
        needed = src == 1
    elif operation in ("reduce", "gather", "gatherv"):
        needed = dst == 1
    else:
        needed = src < dst if operation == "scan" else np.ones((size, size), bool)
    needed &= src != dst
    is_combined = operation in ("reduce", "allreduce", "reduce_scatter", "scan")
    return needed, needed.any(axis=0) if is_combined else needed.sum(axis=0)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("operation", sorted(OPERATIONS))
def test_all_data_can_reach_whoever_needs_it(model, operation):
    for size, block_bytes in itertools.product(SIZES, [0] if operation == "barrier" else BLOCKS):
        pairs = flows_of(one_call(operation, size, block_bytes), model)
        needed, blocks = needs(operation, size)
        links = coo_array((pairs.messages, (pairs.src, pairs.dst)), shape=(size, size)).toarray()
        if size <= 64:
            assert np.isfinite(shortest_path(links, unweighted=True))[needed].all(), (size, block_bytes)
        # Pieces of a vector are rounded to whole bytes.
        received = np.bincount(pairs.dst, pairs.bytes + 1, size)
        assert (received >= blocks * block_bytes).all(), (size, block_bytes)
        assert not (pairs.src == pairs.dst).any()


@pytest.mark.parametrize("size", [8, 64, 1024])
def test_mpich_s_totals_are_those_of_the_textbook_algorithms(size):
    def sent_by_each(operation, block_bytes):
        pairs = flows_of(one_call(operation, size, block_bytes, calls=3), "mpich")
        totals = {
            (m / 3, b / 3)
            for m, b in zip(*(np.bincount(pairs.src, c) for c in (pairs.messages, pairs.bytes)), strict=True)
        }
        (same_for_all,) = totals
        return same_for_all

    steps, large = math.log2(size), 1 << 20
    assert sent_by_each("barrier", 0) == (steps, 0)
    assert sent_by_each("allreduce", 8) == (steps, 8 * steps)
    assert sent_by_each("allreduce", large) == (2 * steps, 2 * large * (size - 1) / size)
    assert sent_by_each("allgather", 8) == (steps, 8 * (size - 1))
    assert sent_by_each("allgather", large) == (size - 1, large * (size - 1))
    assert sent_by_each("alltoall", 8) == (steps, 8 * steps * size / 2)
    assert sent_by_each("reduce_scatter", 8) == (steps, 8 * (size - 1))


def test_a_tree_starts_at_the_root_and_is_given_in_world_ranks():
    tree = expanded(one_call("bcast", [9, 7, 5, 3], 100), "mpich")
    assert tree == dict.fromkeys([(7, 5), (7, 3), (3, 9)], (100, 1))


def test_the_traced_library_chooses_the_model():
    assert [family_of(name) for name in ("Open MPI v5.0.1", "Intel(R) MPI Library", "")] == [
        "openmpi",
        "mpich",
        "mpich",
    ]
    traffic = one_call("scan", 4, 8, library="Open MPI v4.1.4")
    assert matrix(collectives.expand_collectives(traffic)[0]) == dict.fromkeys([(0, 1), (1, 2), (2, 3)], (8, 1))
    with pytest.raises(TopomapError, match="no collective model"):
        flows_of(traffic, "ring")


def test_an_all_to_all_of_100_000_ranks_stays_symbolic():
    tracemalloc.start()
    flows = flows_of(one_call("alltoall", 100_000, 4096, calls=2))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    (exchange,) = flows.all_to_alls
    assert (len(flows.src), len(exchange.members), exchange.bytes, exchange.messages) == (0, 100_000, 8192, 2)
    assert peak_bytes < 50e6


def test_traffic_keeps_its_flows_for_each_model_and_no_longer_than_it_lives(tmp_path):
    traffic = one_call("bcast", 8, 100)
    assert flows_of(traffic, "direct") is flows_of(traffic, "direct")
    assert [len(set(flows_of(traffic, model).src)) for model in ("direct", "mpich")] == [1, 4]
    assert not len(flows_of(traffic.select(kind="p2p"), "direct").src)

    traffic.save(tmp_path / "traffic.npz")
    assert TRAFFIC_FORMAT.read(tmp_path / "traffic.npz") == traffic

    kept = weakref.ref(flows_of(traffic, "direct"))
    del traffic
    assert kept() is None


def test_blocks_of_pairs_hold_each_pair_once_and_in_order():
    size = 1500
    blocks = list(collectives.pair_blocks(one_call("alltoallv", size, np.arange(size) + 1), "direct"))
    pairs = Pairs.concat(blocks)
    assert len(blocks) > 1
    assert len(pairs) == size * (size - 1)
    assert (np.diff(pairs.src.astype(int) * size + pairs.dst) > 0).all()
    assert (pairs.bytes == pairs.src + 1).all()
