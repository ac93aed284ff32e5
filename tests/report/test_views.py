"""Selection, grouping and the pandas, SciPy and NetworkX views, against plain arithmetic."""

import collections
import dataclasses

import numpy as np
import pytest
from support.planning import cluster_of, flows, hosts_of, plan_of, random_traffic
from support.probes_made_up import made_up_probes
from support.traces import halo, timed, with_collective

import topomap
from topomap import TopomapError, to_networkx, to_pandas, to_scipy


def test_the_three_views_hold_the_same_pairs():
    traffic = topomap.Traffic.from_pairs([0, 2, 0], [1, 0, 1], [10, 5, 30], [1, 2, 3], ranks=4)
    assert to_pandas(traffic).to_numpy().tolist() == [[0, 1, 40, 4], [2, 0, 5, 2]]
    assert to_scipy(traffic).toarray().tolist() == [[0, 40, 0, 0], [0] * 4, [5, 0, 0, 0], [0] * 4]
    assert to_scipy(traffic, "messages").sum() == 6
    graph = to_networkx(traffic)
    assert list(graph) == [0, 1, 2, 3]
    assert list(graph.edges(data=True)) == [(0, 1, {"bytes": 40, "messages": 4}), (2, 0, {"bytes": 5, "messages": 2})]


def test_unknown_message_counts_are_missing_and_never_zero():
    traffic = flows(2, (0, 1, 7))
    assert to_pandas(traffic).messages.isna().all()
    assert to_networkx(traffic).edges[0, 1] == {"bytes": 7}
    with pytest.raises(TopomapError, match="no message counts"):
        to_scipy(traffic, "messages")


def test_undirected_edges_between_two_hosts_add_up_in_one_edge():
    traffic = dataclasses.replace(flows(4, (0, 2, 5), (3, 1, 7)), directed=False)
    graph = to_networkx(traffic, plan=plan_of(4, cluster_of("core:2 pu:1", 2)))
    assert not graph.is_directed()
    assert list(graph.edges(data="bytes")) == [("n0", "n1", 12)]


def test_grouping_by_host_agrees_with_a_count_by_hand():
    traffic = random_traffic(24)
    plan = plan_of(traffic, cluster_of("pack:2 core:3 pu:1", 4))
    host, expected = hosts_of(plan), collections.Counter()
    for src, dst, size in zip(traffic.pairs.src, traffic.pairs.dst, traffic.pairs.bytes, strict=True):
        expected[host[src], host[dst]] += size
    table = to_pandas(traffic, plan=plan)
    assert dict(zip(zip(table.src, table.dst, strict=True), table.bytes, strict=True)) == expected
    assert to_pandas(plan).host.tolist() == host
    assert to_scipy(traffic, plan=plan, by="package").shape == (8, 8)


def test_what_leaves_a_switch_is_what_the_planner_counted(lammps, lammps_plan):
    table = to_pandas(lammps, plan=lammps_plan, by="switch")
    assert set(table.src) == {"n[0-1]", "n[2-3]"}
    levels = to_pandas(lammps_plan, "levels").set_index("level")
    assert table[table.src != table.dst].bytes.sum() == levels.plan_bytes["switch"]


def test_a_huge_all_to_all_is_grouped_without_being_listed():
    traffic = with_collective(topomap.Traffic.from_pairs([], [], [], ranks=8192), "alltoall", 1000)
    plan = topomap.make_plan(8192, topomap.read_cluster(tree="2:4096", costs="10:1"))
    inside, across = 4096 * 4095 * 1000, 4096 * 4096 * 1000
    assert to_scipy(traffic, plan=plan, by="level 1").toarray().tolist() == [[inside, across], [across, inside]]
    with pytest.raises(TopomapError, match="too many to hold"):
        to_scipy(traffic)


def total(traffic):
    return to_scipy(traffic).sum()


def test_a_real_trace_splits_without_loss_by_kind_time_and_size(lammps):
    direct = lammps.select(kind="p2p")
    assert total(direct) + total(lammps.select(kind=["rma", "collective"])) == total(lammps)
    for option, cut in (("time_s", 5), ("message_bytes", 8192)):
        parts = [total(direct.select(**{option: bounds})) for bounds in ((0, cut), (cut, np.inf))]
        assert min(parts) > 0
        assert sum(parts) == total(direct)


def test_a_selection_by_time_keeps_that_stage_and_its_collectives():
    early, late = halo((6,)), halo((2, 3))
    traffic = with_collective(timed([early, late], 0.1), "alltoall", 1000, calls=5, calls_by_interval=np.array([1, 4]))
    second = traffic.select(time_s=(1, 2))
    assert second.select(kind="p2p").pairs == late.pairs
    assert total(second.select(kind="collective")) == 4 * 30 * 1000
    assert total(traffic.select(time_s=(1, 2), message_bytes=(4096, 8192))) == total(late)
    with pytest.raises(TopomapError, match="a start and an end"):
        traffic.select(message_bytes=1024)


def test_the_tables_of_a_trace_add_up_to_its_totals(lammps):
    direct = lammps.select(kind="p2p")
    assert to_pandas(direct, "sizes").messages.sum() == to_pandas(direct).messages.sum() == 20_736
    assert to_pandas(lammps, "timeline").p2p_bytes.sum() == total(direct)
    assert to_pandas(lammps, "collectives").groupby("operation").calls.sum()["allreduce"] == 70
    time = to_pandas(lammps, "time").set_index("rank")
    assert (time.drop(columns="wall_s").sum(axis=1) / time.wall_s).between(0.5, 1).all()


def test_probe_results_come_as_tables_and_a_graph(probes):
    network = to_pandas(probes, "network").set_index(["src", "dst"]).latency_ns
    assert network["n0", "n2"] > 5e6 > network["n0", "n1"]
    assert set(to_pandas(probes, "copies").method) >= {"shared"}
    assert sorted(kind for _, kind in to_networkx(probes).nodes(data="kind")) == ["host"] * 4 + ["switch"] * 2
    lengths = [len(to_pandas(made_up_probes(), table)) for table in ("memory", "cores", "devices")]
    assert lengths == [16, 32 * 31 // 2, 8]


def test_a_wrong_request_names_the_choices(lammps, lammps_plan):
    for request, message in (
        (lambda: to_pandas(lammps, "ranks"), "choose from pairs"),
        (lambda: to_pandas(lammps, plan=lammps_plan, by="rack"), "choose from switch, host"),
        (lambda: to_scipy(halo((3,)), plan=lammps_plan), "the plan is for 16 ranks"),
        (lambda: lammps.select(phase="io"), "choose from 'main'"),
        (lambda: lammps.select(kind="rdma"), "choose from 'p2p'"),
        (lambda: halo((3,)).select(time_s=(0, 1)), "no timing"),
        (lambda: to_networkx(made_up_probes()), "no network"),
    ):
        with pytest.raises(TopomapError, match=message):
            request()
