"""Unmerged trace folders. tests/frozen/trace-1 is version 1 of the format, which must open for ever: never change it.

It is known_traffic.c's ring, graphs, rma, allreduce, inter_collectives, paused and late, on two hosts, with --tcp.
"""

import random
import shlex
import shutil

import pytest
from support import commands
from support.mpis import get_mpi
from support.tracing import KNOWN_RING, known_traffic, matrix

from topomap.base.errors import TopomapError
from topomap.trace.readers.formats import read_traffic
from topomap.trace.recording.folder import merge
from topomap.trace.tables import Call

FROZEN = commands.ROOT / "tests/frozen/trace-1"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FROZEN, tmp_path / "trace")


def node_file(folder, host):
    return next(path for path in (folder / "nodes").iterdir() if path.read_bytes()[64:67] == f"{host}\0".encode())


def test_the_frozen_folder_opens_whole():
    traffic = read_traffic(FROZEN)
    assert (traffic.ranks, traffic.partial, traffic.mpi_library) == (4, False, "Open MPI v4.1.4")
    assert traffic.phases == ("main", *(f"phase {number}" for number in range(2, 8)))
    assert matrix(traffic.select(phase="main").pairs) == KNOWN_RING
    assert matrix(traffic.select(kind="rma").pairs) == {(0, 2): (4096, 1), (3, 1): (2048, 1)}
    assert traffic.select(kind="collective").pairs.bytes.sum() == 4 * (1 + 10 + 2 * 100)
    assert matrix(traffic.select(phase="phase 7", message_bytes=(512, 1024)).pairs) == {(0, 1): (3000, 3)}
    assert [(c.operation, c.calls, c.bytes.tolist()) for c in traffic.collectives] == [
        ("allreduce", 3, [3072]),
        ("bcast", 1, [0, 1000, 1000, 1000]),
        ("gather", 1, [100, 100, 100, 0]),
        ("allgather", 1, [1, 1, 2, 2]),
        ("barrier", 1, [0]),
    ]
    assert [(g.members.tolist(), g.first_side) for g in traffic.groups] == [([0, 1, 2, 3], 0), ([0, 2, 1, 3], 2)]
    assert [grid.dims for grid in traffic.grids] == [(2, 2)]
    assert [graph.edges.weight.tolist() for graph in traffic.graphs] == [[5, 6, 7, 8], [1, 1, 1, 1]]
    binding = traffic.binding
    assert (binding.hosts, binding.host.tolist(), binding.cpu_lists) == (("n0", "n1"), [0, 0, 1, 1], ("0-1",))

    late = traffic.select(phase="phase 7").timing
    assert 0.6 < late.mpi_s(4)[1, Call.RECEIVE] + late.mpi_s(4)[1, Call.COLLECTIVE] < late.wall_s(4)[1]
    assert (late.bursts.peak_bytes_in_flight.tolist(), late.bursts.idle_gaps.tolist()) == ([3000], [1])
    assert (late.timeline.bytes.sum(), late.gaps.gaps.sum()) == (5508, 5)
    assert traffic.tcp.acked_bytes[(traffic.tcp.src == 3) & (traffic.tcp.dst == 0)].sum() > 40_000


def test_merging_changes_nothing_but_the_files(folder):
    assert merge(folder) == read_traffic(folder) == read_traffic(FROZEN)
    assert not (folder / "nodes").exists()


def test_a_missing_node_makes_the_trace_partial_and_merging_keeps_the_rest(folder):
    node_file(folder, "n1").unlink()
    traffic = merge(folder)
    assert traffic.partial
    assert "no record of 2 ranks, from rank 2" in traffic.notes[0]
    assert "ranks 2-3 sent is missing" in traffic.notes[0]
    assert "their node file was lost" in traffic.notes[0]
    assert matrix(traffic.select(phase="main").pairs) == {pair: KNOWN_RING[pair] for pair in [(0, 1), (1, 2)]}
    assert node_file(folder, "n0")


@pytest.mark.parametrize(("start", "size", "lost"), [(1024, 8192, "ranks 2-3"), (-75, 64, None)])
def test_zeros_in_a_file_make_the_trace_partial_and_the_files_stay(folder, start, size, lost):
    path = node_file(folder, "n1")
    data = bytearray(path.read_bytes())
    last_rank = data[32 + 256 + 24]
    data[start : start + size] = bytes(size)
    path.write_bytes(data)
    traffic = merge(folder)
    assert traffic.partial
    assert f"What {lost or f'rank {last_rank}'} sent is missing" in traffic.notes[0]
    assert path.name in traffic.notes[0]
    senders = {0, 1} if lost else {0, 1, 2, 3} - {last_rank}
    assert matrix(traffic.select(phase="main").pairs) == {p: KNOWN_RING[p] for p in KNOWN_RING if p[0] in senders}
    assert path.exists()


def test_a_sound_copy_stands_in_for_a_damaged_file(folder):
    path = node_file(folder, "n1")
    shutil.copy(path, folder / "nodes/0.node")
    path.write_bytes(path.read_bytes()[:-64] + bytes(64))
    assert read_traffic(folder) == read_traffic(FROZEN)


def test_no_change_to_the_cells_of_a_new_file_passes_unnoticed(topomap_cli, tmp_path):
    mpi, generator = get_mpi("openmpi4"), random.Random(2)
    printed = topomap_cli("trace", "--print-env", "-o", "trace").stdout
    job = shlex.join([*mpi.command(4), str(known_traffic(mpi)), "ring"])
    commands.run(["sh", "-ec", f"{printed}\n{job}"], env=mpi.env)
    (path,) = (tmp_path / "trace/nodes").glob("*.node")
    sound, first_cell = path.read_bytes(), 32 + 4 * 256
    assert not read_traffic(tmp_path / "trace").partial
    for size in [1, 1, 1, 8, 100, 1000] * 5:
        start = generator.randrange(first_cell, len(sound) - size)
        changed = bytes(byte ^ generator.randrange(1, 256) for byte in sound[start : start + size])
        path.write_bytes(sound[:start] + changed + sound[start + size :])
        traffic = read_traffic(tmp_path / "trace")
        assert traffic.partial
        assert matrix(traffic.pairs).items() < KNOWN_RING.items()
    path.write_bytes(sound[:first_cell].ljust(len(sound), b"\0"))
    shown = topomap_cli("show", "trace")
    assert "ranks 0-3 sent is missing" in shown.stdout + shown.stderr


def test_a_first_run_does_not_hide_a_node_that_the_second_lacks(folder):
    again = bytearray(node_file(folder, "n0").read_bytes())
    for identity_at in (32, 32 + 256):
        again[identity_at] ^= 1
    (folder / "nodes/again.node").write_bytes(again)
    traffic = merge(folder)
    assert traffic.partial
    assert "no record of 2 ranks, from rank 2" in traffic.notes[0]
    assert (folder / "nodes").exists()


def test_a_node_file_that_cannot_be_opened_is_named(folder):
    (folder / "nodes/link.node").symlink_to("gone")
    with pytest.raises(TopomapError, match=r"link\.node"):
        read_traffic(folder)


def test_a_second_copy_of_a_node_file_is_not_counted_twice(folder):
    shutil.copy(node_file(folder, "n0"), folder / "nodes/copy.node")
    assert read_traffic(folder).pairs == read_traffic(FROZEN).pairs


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: b"", "cut short"),
        (lambda data: data[:16] + b"\3" + data[17:], "a newer topomap"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_named(folder, change, problem):
    path = node_file(folder, "n1")
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(TopomapError, match=problem) as error:
        read_traffic(folder)
    assert path.name in str(error.value)


@pytest.mark.filterwarnings("error")
def test_any_damage_is_read_or_refused(folder):
    generator, path = random.Random(1), node_file(folder, "n0")
    sound, refused = path.read_bytes(), 0
    for _ in range(60):
        data = bytearray(sound)
        for _ in range(generator.choice([1, 4, 30])):
            data[generator.randrange(len(data))] = generator.choice([0, 1, 7, 0x7F, 0x80, 0xFF])
        path.write_bytes(data)
        try:
            read_traffic(folder)
        except TopomapError:
            refused += 1
    assert 0 < refused < 60
