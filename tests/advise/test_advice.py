"""Each kind of advice on made-up evidence whose answer is known, and the command around them."""

import dataclasses
import json

import numpy as np
import pytest
from support.planning import cluster_of, flows, node_of, plan_of

from topomap.advise import KINDS
from topomap.advise.advisory import advice_for
from topomap.base.errors import TopomapError
from topomap.launch.context import LaunchContext
from topomap.launch.folder import write_plan
from topomap.launch.options import LaunchOptions
from topomap.launch.settings_file import format_settings, with_settings
from topomap.machine.fabric import Fabric, Links
from topomap.machine.profile import CopyCurve, Profile
from topomap.system.launchers.detect import assumed_launcher
from topomap.system.mpi import LIBRARIES
from topomap.system.mpi.detection import identify
from topomap.system.nic import Nic
from topomap.trace.tables import (
    NO_ROOT,
    Bursts,
    Call,
    CallTimes,
    Collective,
    Gaps,
    Group,
    Spans,
    TcpConnections,
    Timeline,
    Timing,
    TracedBinding,
)
from topomap.trace.traffic import Traffic

OPEN_MPI = LIBRARIES["openmpi4"]
KIB = 1024
TCP_NODE = dataclasses.replace(node_of("core:1 pu:1"), nics=(Nic("eth0", (0,), interface="eth0"),))


def table(kind, *rows):
    return kind(*map(np.array, zip(*rows, strict=True)))


def stream(size_bytes, messages, *, wall_s=10.0, calls=(), peak_bytes=0, idle_gaps=0):
    """Rank 0 sends to rank 1. `calls` has each rank's (kind, seconds)."""
    rows = [(rank, 0, kind, 1, seconds) for rank in (0, 1) for kind, seconds in calls or [(Call.SEND, 1.0)]]
    timing = Timing(
        wall_s,
        1,
        table(Spans, (0, 0, wall_s), (1, 0, wall_s)),
        table(CallTimes, *rows),
        table(Timeline, (0, 0, size_bytes * messages, messages)),
        Gaps.empty(),
        table(Bursts, (0, peak_bytes or size_bytes, 1.0 if idle_gaps else 0.01, idle_gaps)),
    )
    return dataclasses.replace(Traffic.from_pairs([0], [1], [size_bytes * messages], [messages]), timing=timing)


def limited(buffer_bytes, acked_bytes, limited_s):
    """A stream that was busy for 10 s on a round trip of 20 ms, and waited for the receiver's window."""
    sender = (0, 1, 9, 0.02, 0.02, 10**5, buffer_bytes, 64 * KIB, int(acked_bytes), 10**4, 0, 10.0, limited_s, 0.0)
    receiver = (1, 0, 9, 0.02, 0.02, 10**4, 16 * KIB, buffer_bytes, 100, 2, 0, 0.04, 0.0, 0.0)
    return dataclasses.replace(stream(1 << 20, 14), tcp=table(TcpConnections, sender, receiver))


def two_hosts(node=TCP_NODE, *, round_trip_s=0.02, rate=12.5e6, overlap_ratio=None):
    links = table(Links, *((host, 2, rate, round_trip_s / 4 * 1e9) for host in (0, 1)))
    fabric = Fabric(("n0", "n1"), ("switch",), links, measured=True, overlap_ratio=overlap_ratio)
    return cluster_of(node, 2, fabric=fabric)


def advisory_on(traffic, cluster, library=OPEN_MPI, **options):
    return advice_for(traffic, plan_of(traffic.ranks, cluster, **options), library)


def with_collective(traffic, operation, size_bytes):
    collective = Collective(operation, 0, NO_ROOT, 0, 1, np.array([size_bytes]))
    return dataclasses.replace(traffic, groups=(Group(np.arange(traffic.ranks)),), collectives=(collective,))


def all_to_all(ranks):
    return with_collective(Traffic.from_pairs([], [], [], ranks=ranks), "alltoall", 1 << 20)


def test_connection_counts_reproduce_the_published_table():
    """S. Didelot's thesis (Versailles, 2014): 4 nodes of 128 cores and 4 NICs."""
    cluster = cluster_of(node_of("pack:4 numa:1 core:32 pu:1", [0, 1, 2, 3]), 4)
    advice = advisory_on(all_to_all(512), cluster).advice["connections"]
    published = {"reliable": 196_608, "extended": 1_536, "shared": 12, "datagram": 512}
    assert {name: advice.figures[name] for name in published} == published
    assert {name: advice.figures[f"{name}_if_all_talk"] for name in published} == published
    assert advice.figures["reliable_bytes"] == 12 << 30 and "UCX_TLS" in advice.settings

    ring = flows(512, *((rank, (rank + 1) % 512, 1000) for rank in range(512)))
    sparse = advisory_on(ring, cluster).advice["connections"]
    assert [sparse.figures[name] for name in published] == [8, 8, 8, 512] and not sparse.changes_something


def test_an_all_to_all_too_large_to_list_is_counted_and_needs_more_open_files():
    node = dataclasses.replace(node_of("core:64 pu:1"), nics=TCP_NODE.nics)
    advice = advisory_on(all_to_all(2048), cluster_of(node, 32)).advice["connections"]
    assert (advice.figures["tcp"], advice.figures["extended"]) == (64 * 1984, 64 * 31)
    assert advice.commands == ("ulimit -n 4096",)


def test_bytes_alone_give_no_setting_and_each_silence_has_its_reason():
    advisory = advisory_on(flows(2, (0, 1, 10**9)), cluster_of(TCP_NODE, 2))
    assert not any(advice.changes_something for advice in advisory.advice.values())
    assert set(advisory.advice) == {"connections", "ranks-and-threads"}
    assert set(advisory.unanswered) == set(KINDS) - set(advisory.advice)
    assert all("`topomap " in reason for reason in advisory.unanswered.values())


@pytest.mark.parametrize(
    ("buffer_bytes", "acked_bytes", "limited_s", "starved"),
    [(64 * KIB, 14e6, 3.5, True), (64 * KIB, 14e6, 0.1, False), (6 << 20, 14e6, 9, False)],
    ids=["small buffers", "something else limits", "a receiver that computes"],
)
def test_tcp_buffers_are_blamed_only_when_they_are_full(buffer_bytes, acked_bytes, limited_s, starved):
    traffic = limited(buffer_bytes, acked_bytes, limited_s)
    advice = advisory_on(traffic, cluster_of(TCP_NODE, 2)).advice["tcp-buffers"]
    assert bool(advice.system) == bool(advice.settings) == starved


def test_a_slow_link_does_not_pull_the_systems_limits_below_linuxs_defaults():
    slow = dataclasses.replace(TCP_NODE, nics=(dataclasses.replace(TCP_NODE.nics[0], rate_bytes_per_s=12.5e6),))
    advice = advisory_on(limited(64 * KIB, 14e6, 3.5), cluster_of(slow, 2)).advice["tcp-buffers"]
    assert advice.figures["wanted_buffer_bytes"] == 512 * KIB
    assert [int(command.split()[-1].rstrip("'")) for command in advice.system] == [6 << 20, 4 << 20]


def test_round_trips_that_were_traced_on_other_hosts_are_no_evidence():
    connection = (0, 1, 9, 0.02, 0.02, 10**5, 10**6, 10**6, 10**7, 10**4, 0, 4.0, 0.0, 0.0)
    traffic = dataclasses.replace(stream(10**5, 100), tcp=table(TcpConnections, connection))
    for hosts, advised in ((("n0", "n1"), True), (("m0", "m1"), False)):
        binding = TracedBinding(hosts, np.arange(2), ("0",), np.zeros(2, int))
        advisory = advisory_on(dataclasses.replace(traffic, binding=binding), cluster_of(TCP_NODE, 2))
        assert ("eager-limit" in advisory.advice) == bool(advisory.settings) == advised


def test_slow_start_is_turned_off_for_bursts_but_not_for_synchronous_programs_or_long_transfers():
    bursts = stream(10**6, 10, idle_gaps=9)
    assert advisory_on(bursts, two_hosts()).advice["idle-restarts"].system
    for traffic in (with_collective(bursts, "alltoall", 10**8), stream(12 * 10**6, 10, idle_gaps=9), stream(10**6, 10)):
        assert not advisory_on(traffic, two_hosts()).advice["idle-restarts"].system
    assert "idle-restarts" in advisory_on(bursts, two_hosts(round_trip_s=1e-4)).unanswered


@pytest.mark.parametrize(
    ("size_bytes", "messages", "round_trip_s", "limit"),
    [(150_000, 100, 0.02, "262272"), (26_000, 100, 0.02, None), (150_000, 100, 5e-5, None), (150_000, 2, 0.02, None)],
    ids=["waits", "already eager", "short link", "too few to matter"],
)
def test_the_eager_limit_rises_where_round_trips_add_up(size_bytes, messages, round_trip_s, limit):
    advice = advisory_on(stream(size_bytes, messages), two_hosts(round_trip_s=round_trip_s)).advice["eager-limit"]
    assert advice.settings.get("OMPI_MCA_btl_tcp_eager_limit") == limit


def test_eager_buffers_are_the_peak_over_the_mean_size_and_a_tenth():
    traffic = stream(2000, 10**4, peak_bytes=2000 * 500)
    over_tcp = advisory_on(traffic, two_hosts()).advice["eager-buffers"]
    assert (over_tcp.figures["slot_bytes"], over_tcp.settings) == (2000, {"OMPI_MCA_btl_tcp_free_list_num": "550"})
    over_verbs = advisory_on(traffic, two_hosts(node_of("core:1 pu:1", [0])), LIBRARIES["mpich"])
    assert over_verbs.advice["eager-buffers"].settings == {"FI_OFI_RXM_MSG_RX_SIZE": "550"}


def copying(wins_from_bytes, **profile):
    """Two copies run at 4 GB/s. One runs at half of that below `wins_from_bytes`, and at twice that from there."""
    sizes = tuple(KIB << shift for shift in range(2, 13))
    rates = {"shared": (4e9,) * len(sizes), "cma": tuple(8e9 if size >= wins_from_bytes else 2e9 for size in sizes)}
    curves = tuple(CopyCurve(method, "core", True, sizes, rates[method]) for method in rates)
    return cluster_of(node_of("core:4 pu:1", profile=Profile(copies=curves, **profile)))


COPIED = Traffic.from_pairs([0, 2], [1, 3], [16 * KIB * 4000, 32 * KIB * 1000], [4000, 1000])


@pytest.mark.parametrize(
    ("library", "wins_from_bytes", "settings"),
    [
        ("openmpi4", 32 * KIB, {"OMPI_MCA_btl_vader_eager_limit": "32768"}),
        ("openmpi4", 4 * KIB, {}),
        ("openmpi4", 1 << 30, {"OMPI_MCA_btl_vader_single_copy_mechanism": "none"}),
        ("openmpi5", 1 << 30, {"OMPI_MCA_smsc": "^cma"}),
        ("mpich", 32 * KIB, {"MPIR_CVAR_CH4_CMA_ENABLE": "1", "MPIR_CVAR_CH4_IPC_CMA_P2P_THRESHOLD": "32768"}),
        ("intelmpi", 32 * KIB, {"I_MPI_SHM_CMA": "1", "I_MPI_SHM_CMA_THRESHOLD": "32768"}),
    ],
)
def test_the_single_copy_starts_where_the_probe_says_that_it_wins(library, wins_from_bytes, settings):
    assert advisory_on(COPIED, copying(wins_from_bytes), LIBRARIES[library]).advice["single-copy"].settings == settings


def test_mpich_4_3_copies_twice_unless_it_is_told_otherwise():
    def advice(title, wins_from_bytes):
        return advisory_on(COPIED, copying(wins_from_bytes), identify(title)).advice["single-copy"]

    turned_on = advice("MPICH 4.3.1", 4 * KIB)
    assert turned_on.settings["MPIR_CVAR_CH4_CMA_ENABLE"] == "1" and "ptrace_scope" in turned_on.evidence[-1]
    assert advice("MPICH 5.0.2", 4 * KIB).settings == advice("MPICH 4.3.1", 1 << 30).settings == {}


def test_a_forbidden_copy_is_turned_off_and_an_old_mpich_gets_no_setting_that_it_lacks():
    cluster = copying(4 * KIB, forbidden_copies={"cma": "Operation not permitted"})
    assert advisory_on(COPIED, cluster, identify("MPICH 5.0.2")).settings == {"MPIR_CVAR_CH4_CMA_ENABLE": "0"}
    assert advisory_on(COPIED, cluster, identify("MPICH 4.0.2")).settings == {}


@pytest.mark.parametrize(
    ("overlap_ratio", "waiting_s", "pays"),
    [(2.0, 4.0, True), (1.0, 4.0, False), (2.0, 0.5, False), (2.0, 9.9, False)],
    ids=["pays", "the library overlaps", "less than its core costs", "nothing to compute"],
)
def test_a_progress_thread_must_hide_more_than_its_core_costs(overlap_ratio, waiting_s, pays):
    traffic = stream(10**7, 5, calls=[(Call.POST, 0.01), (Call.WAIT, waiting_s)])
    cluster = two_hosts(node_of("core:8 pu:1", [0]), overlap_ratio=overlap_ratio)
    commands = advisory_on(traffic, cluster).advice["progress-thread"].commands
    assert [command.split()[-1] for command in commands] == ["--progress-core", "--progress-thread"] * pays


@pytest.mark.parametrize(("ranks_per_node", "wanted"), [(1, (4, 8)), (2, (4, 8)), (4, None), (32, None)])
def test_each_nics_domain_should_have_ranks_of_its_own(ranks_per_node, wanted):
    cluster = cluster_of(node_of("pack:4 numa:1 core:8 pu:1", [0, 1, 2, 3]), 2)
    advice = advisory_on(all_to_all(2 * ranks_per_node), cluster).advice["ranks-and-threads"]
    flags = "topomap place ... --ranks-per-node {} --threads-per-rank {}"
    assert advice.commands == ((flags.format(*wanted),) if wanted else ())


def applied(path, mpi="openmpi4"):
    request = with_settings(LaunchContext(assumed_launcher("openmpi4"), None, LaunchOptions(mpi=mpi)), path)
    return {variable.name: variable.value for variable in request.options.variables}


def test_the_command_writes_settings_that_run_reads_and_keeps_other_files(topomap_cli, tmp_path):
    stream(150_000, 100).save(tmp_path / "traffic.npz")
    write_plan(plan_of(2, two_hosts()), tmp_path / "plan", launcher="openmpi4")
    command = ["advise", "traffic.npz", "--plan", "plan", "--mpi", "openmpi4", "-o"]
    assert "set: OMPI_MCA_btl_tcp_eager_limit=262272" in topomap_cli(*command, "settings").stdout
    assert "--force" in topomap_cli(*command, "settings", status=2).stderr
    assert "not a file of settings" in topomap_cli(*command, "traffic.npz", "--force", status=2).stderr
    data = json.loads(topomap_cli(*command, "settings", "--force", "--json").stdout)
    assert applied(tmp_path / "settings") == data["advice"]["eager-limit"]["settings"] != {}
    with pytest.raises(TopomapError, match="line 1: these settings are for openmpi4, and the program uses mpich"):
        applied(tmp_path / "settings", "mpich")


def test_values_stay_text_and_a_bad_line_is_named(tmp_path):
    settings = {"UCX_TLS": "^rc,$(id) 'x' #y", "OMPI_MCA_btl_tcp_latency_eth0.5": ""}
    path = tmp_path / "settings"
    path.write_text(format_settings("other", {"why": settings}) + "export A=1  # by hand\n")
    assert applied(path) == settings | {"A": "1"}
    for line in ("A = 1", "A=1 2", "A='1", "sysctl -w a=1"):
        path.write_text(f"# a comment\n{line}\n")
        with pytest.raises(TopomapError, match=r"line 2: .* is not a setting"):
            applied(path)


def test_a_plan_for_another_job_is_refused():
    with pytest.raises(TopomapError, match="is for 2 ranks, and the traffic is of 4"):
        advice_for(COPIED, plan_of(2, two_hosts()))
