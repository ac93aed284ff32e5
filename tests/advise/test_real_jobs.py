"""Rails and advice on real jobs. The oracles are the kernel's counters and sockets; benchmarks/rails.py has times."""

import collections
import json

import pytest
from support import links
from support.commands import ROOT
from support.commands import topomap as topomap_cli
from support.mpis import get_mpi

import topomap

MIB = 1 << 20


@pytest.fixture(scope="module")
def open_mpi():
    return get_mpi("openmpi4")


@pytest.fixture(scope="module")
def railed(open_mpi, tmp_path_factory):
    """The bed with rails of 300 and 100 Mbit/s, its probed fabric, and a plan for a one-way stream."""
    folder = tmp_path_factory.mktemp("rails")
    (folder / "traffic.csv").write_text("src,dst,bytes\n0,1,100000000\n")
    with links.two_rails() as bed:
        fabric = links.probe_network(bed, open_mpi, folder / "probes")
        links.place(bed, open_mpi, folder / "traffic.csv", folder / "plan", "--fabric", fabric)
        yield bed, fabric, folder / "plan"


@pytest.fixture
def distant():
    with links.long_link() as bed:
        yield bed


def fast_share(bed, command, mpi, size_bytes, messages, **options):
    before = links.rail_bytes(bed)
    bed.topomap(*command, "--", links.stream_program(mpi), size_bytes, messages, mpi=mpi, **options)
    fast, slow = (now - then for now, then in zip(links.rail_bytes(bed), before, strict=True))
    assert fast + slow >= size_bytes * messages
    return fast / (fast + slow)


def advice_on(bed, mpi, folder, *arguments, plan="plan", env=None):
    """Traces the stream program, and returns the advice on it. The settings are in FOLDER/settings."""
    line = [*links.plain_line(), links.stream_program(mpi), *arguments]
    bed.topomap("trace", "--tcp", "--force", "-o", "trace", "--", *line, mpi=mpi, cwd=folder, env=env)
    if not (folder / plan).exists():
        links.place(bed, mpi, folder / "trace", folder / plan)
    advised = topomap_cli("advise", "trace", "--plan", plan, "--json", "-o", "settings", "--force", cwd=folder)
    return json.loads(advised.stdout)["advice"]


@pytest.mark.parametrize("mpi", ["openmpi4", "openmpi5"], indirect=True)
def test_large_messages_split_as_the_rails_rates_and_small_ones_take_the_fast_rail(mpi, railed):
    bed, _, plan = railed
    assert fast_share(bed, ["run", plan], mpi, 4 * MIB, 4, env=links.ANY_RAIL) == pytest.approx(0.75, abs=0.05)
    assert fast_share(bed, ["run", plan], mpi, 16 << 10, 200, env=links.ANY_RAIL) > 0.99


def test_mpich_which_has_no_weights_is_moved_to_the_rail_that_is_named(railed, open_mpi, tmp_path):
    bed, _, plan = railed
    links.place(bed, open_mpi, plan.with_name("traffic.csv"), tmp_path / "slow", "--nics", "eth1")
    assert fast_share(bed, ["run", plan], get_mpi("mpich5"), 4 * MIB, 2, env=links.ANY_RAIL) > 0.99
    assert fast_share(bed, ["run", tmp_path / "slow"], get_mpi("mpich5"), 4 * MIB, 2, env=links.ANY_RAIL) < 0.01


@pytest.mark.parametrize(
    ("mpi", "inherited"),
    [("mpich5", {"FI_TCP_IFACE": "eth1"}), ("openmpi4", {"OMPI_MCA_btl_tcp_if_include": "eth1"})],
    indirect=["mpi"],
)
def test_a_job_keeps_off_the_rail_that_its_user_shut_out_after_planning(mpi, inherited, railed):
    bed, _, plan = railed
    assert fast_share(bed, ["run", plan], mpi, 4 * MIB, 2, env=links.ANY_RAIL | inherited) < 0.01


@pytest.mark.parametrize("pattern", ["ring", pytest.param("alltoall", marks=pytest.mark.slow)])
def test_the_count_of_sockets_is_what_a_real_job_opens(pattern, railed, open_mpi, tmp_path):
    bed, fabric, _ = railed
    program = [open_mpi.compile(ROOT / "tests/programs/sockets.c"), pattern]
    bed.topomap("trace", "-o", tmp_path / "trace", "--", *links.plain_line(4), *program, mpi=open_mpi)
    links.place(bed, open_mpi, tmp_path / "trace", tmp_path / "plan", "--fabric", fabric, "--oversubscribe")
    opened = collections.Counter()
    for line in bed.run([tmp_path / "plan/launch.sh", *program], mpi=open_mpi, env=links.ANY_RAIL).stdout.splitlines():
        _, host, count = line.split()
        opened[host] += int(count)
    advised = topomap_cli("advise", "trace", "--plan", "plan", "--json", cwd=tmp_path)
    assert json.loads(advised.stdout)["advice"]["connections"]["figures"]["tcp"] == max(opened.values()) > 0


def test_small_tcp_buffers_are_named_and_both_remedies_open_the_window(distant, open_mpi, tmp_path):
    links.limit_buffers(distant, 64 << 10)
    advice = advice_on(distant, open_mpi, tmp_path, MIB, 2)["tcp-buffers"]
    assert "too small" in advice["verdict"] and advice["figures"]["buffer_bytes"] == 64 << 10
    assert advice["figures"]["round_trip_s"] == pytest.approx(0.02, rel=0.5)
    assert advice["figures"]["wanted_buffer_bytes"] >= 2 * 12.5e6 * 0.02

    def window_bytes(trace):
        return topomap.load(tmp_path / trace).tcp.max_congestion_window_bytes.max()

    small_bytes = window_bytes("trace")
    printing = ["run", "plan", "--settings", "settings", "--", "printenv", *advice["settings"]]
    given = distant.topomap(*printing, mpi=open_mpi, cwd=tmp_path).stdout.split()
    assert sorted(given) == sorted([*advice["settings"].values()] * 2) != []
    advice_on(distant, open_mpi, tmp_path, MIB, 4, env=advice["settings"])
    assert window_bytes("trace") > 2 * small_bytes

    links.as_root(distant, advice["system"])
    after = advice_on(distant, open_mpi, tmp_path, 4 * MIB, 2)["tcp-buffers"]
    assert window_bytes("trace") > 2 * small_bytes
    assert "do not limit" in after["verdict"] and not after["system"] and not after["settings"]


@pytest.mark.slow
def test_idle_gaps_and_rendezvous_on_a_long_link_are_named(distant, open_mpi, tmp_path):
    advice = advice_on(distant, open_mpi, tmp_path, 400_000, 5, "reply", 700)
    assert advice["idle-restarts"]["system"] == ["sysctl -w net.ipv4.tcp_slow_start_after_idle=0"]
    assert advice["idle-restarts"]["figures"]["rests"] == 4
    assert 400_000 < int(advice["eager-limit"]["settings"]["OMPI_MCA_btl_tcp_eager_limit"]) < 800_000
    assert not advice.get("tcp-buffers", {}).get("system")
    links.as_root(distant, advice["idle-restarts"]["system"])
    on_the_host = distant.topomap("advise", "trace", "--plan", "plan", cwd=tmp_path).stdout
    assert "already keeps its window" in on_the_host and "slow_start_after_idle" not in on_the_host


@pytest.mark.slow
def test_a_progress_thread_is_advised_only_where_the_program_computes_behind_a_transfer(railed, open_mpi, tmp_path):
    bed, _, plan = railed
    overlapping = advice_on(bed, open_mpi, tmp_path, 8 * MIB, 2, "overlap", 250, plan=plan)["progress-thread"]
    assert overlapping["settings"] == {"OMPI_MCA_btl_tcp_progress_thread": "1"}
    command = ["run", plan, "--settings", tmp_path / "settings"]
    assert fast_share(bed, command, open_mpi, 4 * MIB, 2, env=links.ANY_RAIL) == pytest.approx(0.75, abs=0.05)
    blocking = advice_on(bed, open_mpi, tmp_path, MIB, 2, plan=plan)["progress-thread"]
    assert "would not pay" in blocking["verdict"] and not blocking["settings"]
