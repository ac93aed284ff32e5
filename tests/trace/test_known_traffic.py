"""Every way to send, on every real MPI, against what the programs of tests/programs send by arithmetic."""

import itertools
import os
import sys
from pathlib import Path

import pytest
from support import commands
from support.runtime import EVERY_MPI
from support.tracing import ABI_COMPILERS, KNOWN_RING, PROGRAMS, expanded, known_traffic, matrix, ring, summed, trace

from topomap.trace.tables import Call

EVERY_PAIR = list(itertools.permutations(range(4), 2))


def everybody(volume, messages=1):
    return dict.fromkeys(EVERY_PAIR, (volume, messages))


def every_collective(times):
    """every_collective.h, where member m is world rank 3 - m and data goes straight to whoever needs it."""

    def ints(src, dst):
        yield 0  # Barrier
        yield from [10] * (src == 1) + [11] * (dst == 2) + [12] * (dst == 3) + [13] * (src == 0)  # Bcast to Scatter
        yield from [src + 1] * (dst == 1) + [dst + 1] * (src == 2)  # Gatherv and Scatterv
        yield from (14, 15, src + 1, 16, dst + 1, 2, dst + 1, 17)  # Allreduce to Reduce_scatter_block
        yield from (18, 40) * (src < dst)  # Scan and Exscan
        if (dst - src) % 2:
            yield from (20, src + 1, 21, 2 if dst == (src + 1) % 4 else 1, 2)  # the neighbourhood forms

    return summed((3 - src, 3 - dst, 4 * n * times, times) for src, dst in EVERY_PAIR for n in ints(src, dst))


def in_place():
    def sizes(src, dst):
        return [1000, src + 1, 100, 12] + [50] * (dst == 0) + [70] * (src == 0)

    return summed((src, dst, size, 1) for src, dst in EVERY_PAIR for size in sizes(src, dst))


def graphs():
    rows = [(rank, dst, size) for rank in range(4) for dst, size in (((rank + 1) % 4, 1), (3 - rank, 10))]
    rows += [(rank, rank ^ bit, 100) for rank in range(4) for bit in (1, 2)]
    return summed((*row, 1) for row in rows)


def inter_collectives():
    rows = [(2, 1, 1000), (2, 3, 1000), (0, 1, 100), (2, 1, 100)]
    rows += [(src, dst, 1 + src % 2) for src, dst in EVERY_PAIR if (src + dst) % 2]
    return summed((*row, 1) for row in rows)


CASES = {
    "ring": {"p2p": KNOWN_RING},
    "split": {"p2p": {(2, 0): (2560, 5), (3, 1): (2560, 5)}},
    "allreduce": {"collective": everybody(3072, 3)},
    "persistent": {"p2p": {(0, 3): (4900, 7)}},
    "vector": {"p2p": {(1, 0): (80, 1)}},
    "inter": {"p2p": {(0, 3): (600, 2)}},
    "rma": {"rma": {(0, 2): (4096, 1), (3, 1): (2048, 1)}},
    "neighbor": {"collective": ring(256, 1) | ring(256, 1, -1)},
    "alltoall": {"collective": everybody(4096)},
    "procnull": {},
    "modes": {"p2p": ring(4095, 13), "collective": everybody(0)},
    "sendrecv": {"p2p": ring(100, 1) | ring(40, 1, -1) | ring(7, 1, 0)},
    "reused": {"p2p": ring(10, 1) | ring(11, 1, -1)},
    "atomics": {
        "rma": {(0, 3): (4 * (2 + 4 + 1 + 2 + 16 + 64 + 128), 7), (3, 0): (4 * (4 + 8 + 1 + 1 + 32 + 128), 6)},
    },
    "file": {},
    "graphs": {"collective": graphs()},
    "inter_collectives": {"collective": inter_collectives()},
    "in_place": {"collective": in_place()},
    "blocking_collectives": {"collective": every_collective(1)},
    "started_collectives": {"collective": every_collective(1)},
    "persistent_collectives": {"collective": every_collective(2)},
    "paused": {},
    "isendrecv": {"p2p": ring(100, 1) | ring(40, 1, -1)},
    "partitioned": {"p2p": ring(2400, 3)},
    "large_counts": {"p2p": ring(400, 1) | ring(12, 1, -1)},
    "large_collectives": {"collective": every_collective(1)},
    "late": {"p2p": {(0, 1): (5508, 5)}, "collective": everybody(0)},
}
# Open MPI's other MPI-IO is the one that sends through the public interface.
ROMIO = {"OMPI_MCA_io": "^ompio"}
LACKING = {
    "openmpi4": {"isendrecv", "partitioned", "large_counts", "large_collectives"},
    "openmpi5": {"large_counts", "large_collectives"},
}
LIBRARIES = {
    "openmpi4": "Open MPI v4",
    "openmpi5": "Open MPI v5",
    "mpich4": "MPICH 4",
    "mpich5": "MPICH 5",
    "intelmpi": "Intel(R) MPI",
}


def case(traffic, name):
    number = list(CASES).index(name) + 1
    return traffic.select(phase="main" if number == 1 else f"phase {number}")


def by_kind(traffic):
    found = {kind: expanded(traffic.select(kind=kind)) for kind in ("p2p", "rma", "collective")}
    return {kind: pairs for kind, pairs in found.items() if pairs}


def assert_exact(traffic, output, lacking=()):
    ran = [line.removeprefix("ran ") for line in output.splitlines() if line.startswith("ran ")]
    assert ran == [name for name in CASES if name not in lacking]
    assert not traffic.partial
    assert {name: by_kind(case(traffic, name)) for name in ran} == {name: CASES[name] for name in ran}


@pytest.fixture(scope="session")
def known(mpi, tmp_path_factory):
    return trace(mpi, tmp_path_factory.mktemp("known"), known_traffic(mpi), *CASES, env=ROMIO)


def test_every_case_is_exact(mpi, known):
    assert_exact(known[0], known[1].stdout, LACKING.get(mpi.name, ()))


def test_each_size_is_in_its_bucket(known):
    modes = case(known[0], "modes")
    sizes = modes.sizes.take(modes.pairs.src[modes.sizes.pair] == 2)
    assert sizes.bucket.tolist() == list(range(13))
    assert sizes.bytes.tolist() == [0, *(1 << bit for bit in range(12))]
    assert sizes.messages.tolist() == [1] * 13


def test_collectives_are_stored_as_calls_and_not_as_pairs(known):
    traffic = case(known[0], "allreduce")
    (stored,) = traffic.collectives
    assert (stored.operation, stored.calls, stored.bytes.tolist()) == ("allreduce", 3, [3072])
    assert traffic.groups[stored.group].members.tolist() == [0, 1, 2, 3]
    assert not len(traffic.pairs)


def test_declared_topologies_are_kept(known):
    traffic = known[0]
    grids = {(tuple(traffic.groups[grid.group].members), grid.dims, grid.periodic) for grid in traffic.grids}
    world = (0, 1, 2, 3)
    assert grids == {(world, (4,), (True,)), (world[::-1], (4,), (True,)), (world, (2, 2), (False, False))}
    edges = [(graph.edges.dst.tolist(), graph.edges.weight.tolist()) for graph in traffic.graphs]
    assert edges == [([1, 2, 3, 0], [5, 6, 7, 8]), ([3, 2, 1, 0], [1, 1, 1, 1])]


def test_a_wait_shows_as_time_a_gap_and_a_burst(known):
    """Rank 0 sleeps for 0.6 s between two sends, so there are lower bounds that hold under any load."""
    late = case(known[0], "late")
    timing = late.timing
    mpi_s = timing.mpi_s(4)
    assert timing.wall_s(4)[0] - mpi_s[0].sum() > 0.59
    assert 0.59 < mpi_s[1, Call.RECEIVE] + mpi_s[1, Call.COLLECTIVE] <= timing.wall_s(4)[1]
    assert timing.calls.calls[(timing.calls.rank == 1) & (timing.calls.call == Call.RECEIVE)].tolist() == [5]
    assert timing.bursts.peak_bytes_in_flight.tolist() == [3000]
    assert timing.bursts.longest_gap_s[0] > 0.59
    assert timing.bursts.idle_gaps[0] >= 1
    assert 2.0 ** timing.gaps.bucket.max() > 0.59e9
    assert (timing.timeline.bytes.sum(), timing.timeline.messages.sum()) == (5508, 5)
    assert (timing.timeline.interval[-1] - timing.timeline.interval[0] + 1) * timing.interval_s > 0.59


def test_the_library_and_each_rank_s_host_are_named(mpi, known):
    traffic = known[0]
    assert traffic.mpi_library.startswith(LIBRARIES[mpi.name])
    assert traffic.binding.hosts == (os.uname().nodename,)


@pytest.mark.parametrize("mpi", ["openmpi4"], indirect=True)
def test_counts_only_is_as_exact_and_has_no_timing(mpi, tmp_path):
    traffic, result = trace(mpi, tmp_path, known_traffic(mpi), *CASES, flags=["--counts-only"])
    assert_exact(traffic, result.stdout, LACKING[mpi.name])
    assert traffic.timing is None


@pytest.mark.parametrize("mpi", ABI_COMPILERS, indirect=True)
def test_every_case_is_exact_on_the_abi_of_mpi_5(mpi, tmp_path):
    source = PROGRAMS / "known_traffic.c"
    commands.run([*ABI_COMPILERS[mpi.name], "-pthread", source, "-o", tmp_path / "known"], env=mpi.env)
    assert "libmpi_abi" in commands.run(["ldd", tmp_path / "known"]).stdout
    traffic, result = trace(mpi, tmp_path, "./known", *CASES)
    assert_exact(traffic, result.stdout)


def test_racing_threads_lose_no_message(mpi, tmp_path):
    traffic, _ = trace(mpi, tmp_path, known_traffic(mpi), "threads", env={"THREAD_MULTIPLE": 1})
    assert by_kind(traffic) == {"p2p": ring(48_000, 6000, 0) | ring(12, 3)}


@pytest.mark.parametrize("mpi", EVERY_MPI, indirect=True)
def test_every_case_is_exact_when_the_program_may_have_threads(mpi, tmp_path):
    """The tracer then reads a call's arguments before the call."""
    traffic, result = trace(mpi, tmp_path, known_traffic(mpi), *CASES, env=ROMIO | {"THREAD_MULTIPLE": 1})
    assert_exact(traffic, result.stdout, LACKING.get(mpi.name, ()))


def test_threads_may_free_handles_in_use_make_mistakes_and_end(mpi, tmp_path):
    program = mpi.compile(PROGRAMS / "freeing_threads.c", "-pthread")
    traffic, result = trace(mpi, tmp_path, program, ranks=1)
    errors, bytes_per_thread = (int(line.split()[1]) for line in result.stdout.splitlines())
    assert by_kind(traffic) == {"p2p": {(0, 0): (1 + 2 + 3 + 4 + 21, 4 + 21)}}
    assert errors == 5
    assert bytes_per_thread < 1000


@pytest.mark.slow
def test_a_message_of_more_than_two_gibibytes(mpi, tmp_path):
    traffic, _ = trace(mpi, tmp_path, known_traffic(mpi), "huge", timeout_s=240)
    assert matrix(traffic.pairs) == {(0, 1): (2**31 + 8, 1)}


@pytest.mark.parametrize("mpi", ["openmpi5", "mpich4", "mpich5", "intelmpi"], indirect=True)
def test_a_session_needs_no_mpi_init(mpi, tmp_path):
    traffic, _ = trace(mpi, tmp_path, mpi.compile(PROGRAMS / "sessions_ring.c"))
    assert by_kind(traffic) == {"p2p": ring(1200, 3)}
    assert not traffic.partial


# The wheels of Open MPI 5 and MPICH 5 have no Fortran, and Intel MPI has no mpi_f08 for gfortran.
FORTRAN = [(name, binding) for name in ("openmpi4", "mpich4") for binding in ("mpif", "mpi", "mpi_f08")]


@pytest.mark.parametrize(("mpi", "binding"), [*FORTRAN, ("intelmpi", "mpif"), ("intelmpi", "mpi")], indirect=["mpi"])
def test_each_fortran_binding(mpi, binding, tmp_path):
    flags = [f"-I{mpi.prefix}/include/mpi/gfortran/11.1.0"] if mpi.name == "intelmpi" else []
    program = mpi.compile(PROGRAMS / "ring.f90", "-cpp", f"-DBINDING_{binding}", *flags)
    traffic, _ = trace(mpi, tmp_path, program, env={"LD_LIBRARY_PATH": mpi.prefix / "lib"})
    assert by_kind(traffic) == {"p2p": ring(1200, 3), "collective": everybody(8)}
    assert not traffic.partial


@pytest.mark.parametrize("mpi", ["openmpi4", "mpich4"], indirect=True)
def test_tracing_goes_on_after_an_exception_has_passed_through_mpi(mpi, tmp_path):
    traffic, _ = trace(mpi, tmp_path, mpi.compile(PROGRAMS / "ring.cpp"))
    assert by_kind(traffic) == {"p2p": ring(1200, 3)}


def test_mpi4py(mpi, tmp_path):
    if mpi.name == "mpich4":
        # Debian's file has another name than the one that mpi4py's wheel asks for.
        (tmp_path / "libmpi.so.12").symlink_to(next(Path("/usr/lib").glob("*/libmpich.so.12")))
    library = "libmpi.so.40" if mpi.name.startswith("openmpi") else "libmpi.so.12"
    env = {"MPI4PY_LIBMPI": library, "LD_LIBRARY_PATH": f"{tmp_path}:{mpi.prefix / 'lib'}"}
    traffic, _ = trace(mpi, tmp_path, sys.executable, PROGRAMS / "ring.py", env=env)
    assert traffic.mpi_library.startswith(LIBRARIES[mpi.name])
    assert by_kind(traffic) == {"p2p": ring(1200, 3), "collective": everybody(13, 2)}
