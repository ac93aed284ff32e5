"""A plan's target: its orders, its groups and the links of its NICs, against arithmetic."""

import collections
import dataclasses
import itertools

import numpy as np
import pytest
from support import fabrics
from support.planning import bindings_of, cluster_of, node_of, plan_of, random_traffic

from topomap.machine.cluster import AbstractTree, Cluster
from topomap.model.groups import group_ranks
from topomap.trace.collectives import AllToAll
from topomap.trace.flows import flows_of

SOCKETS = "pack:2 [numa] core:2 pu:1"
TRAFFIC = random_traffic(12)
TREE = Cluster(tree=AbstractTree((2, 2, 4), (100, 10, 1)))


def two_rail_plan(**options):
    node = node_of(SOCKETS, [0, 1])
    nics = tuple(dataclasses.replace(nic, rate_bytes_per_s=25e9) for nic in node.nics)
    return plan_of(TRAFFIC, cluster_of(dataclasses.replace(node, nics=nics), 3), **options)


def test_each_nic_is_a_link_near_the_slots_of_its_socket():
    plan = two_rail_plan()
    cpu_of_slot = {slot: binding.cpus[0] for slot, binding in zip(plan.slot, bindings_of(plan), strict=True)}
    links = plan.target.nic_links
    found = [
        (link.host, link.name, link.bytes_per_s, [cpu_of_slot[slot] for slot in link.near_slots]) for link in links
    ]
    assert found == [(host, f"mlx5_{nic}", 25e9, [2 * nic, 2 * nic + 1]) for host in range(3) for nic in range(2)]
    assert all(set(plan.target.host_of_slot[link.near_slots]) == {link.host} for link in links)


@pytest.mark.parametrize("one_card", [False, True])
def test_the_load_of_each_nic_is_that_of_following_every_flow(one_card):
    plan = two_rail_plan(one_card=one_card)
    target, members = plan.target, [0, 3, 4, 7, 11]
    flows = dataclasses.replace(flows_of(TRAFFIC), all_to_alls=(AllToAll(np.array(members), 5000, 1),))
    weights = [dict(zip(binding.nics, binding.nic_weights, strict=True)) for binding in bindings_of(plan)]

    expected = collections.defaultdict(lambda: [0, 0])
    exchanged = [(a, b, 5000) for a, b in itertools.permutations(members, 2)]
    for src, dst, size in [*zip(flows.src, flows.dst, flows.bytes, strict=True), *exchanged]:
        if plan.host[src] != plan.host[dst]:
            for way, rank in enumerate((src, dst)):
                for name, weight in weights[rank].items():
                    expected[plan.host[rank], name][way] += size * weight
    loads = target.nic_loads(flows, plan.slot, weights)
    assert loads == pytest.approx(np.array([expected[link.host, link.name] for link in target.nic_links]))

    pooled = target.link_loads(flows, plan.slot)
    assert loads.reshape(3, 2, 2).sum(axis=1) == pytest.approx(np.c_[pooled.out_bytes, pooled.in_bytes][:3])
    assert pooled.bandwidth_bytes_per_s[:3].tolist() == [50e9] * 3


@pytest.mark.parametrize(
    ("cluster", "options"),
    [
        (cluster_of(SOCKETS, 4, fabric=fabrics.fat_tree(2, 2, 1)), {}),
        (cluster_of(SOCKETS, 4, fabric=fabrics.torus((4,))), {"ranks_per_node": 4}),
        (TREE, {}),
        (TREE, {"pack": True}),
    ],
)
def test_the_target_of_a_plan_prices_orders_as_the_planner_did(cluster, options):
    plan, flows = plan_of(TRAFFIC, cluster, **options), flows_of(TRAFFIC)
    target, outcome = plan.target, plan.outcome
    scores = [target.score(flows, order) for order in (plan.slot, target.default_order, target.round_robin_order())]
    assert scores == [outcome.plan, outcome.default, outcome.round_robin]
    assert target.lower_bound(flows) == outcome.lower_bound


def test_the_default_order_fills_hosts_and_round_robin_deals_over_them():
    target = two_rail_plan().target
    assert group_ranks(target, target.default_order, "host").of_rank.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert group_ranks(target, target.default_order, "package").of_rank.tolist() == [rank // 2 for rank in range(12)]
    assert group_ranks(target, target.round_robin_order(), "host").of_rank.tolist() == [0, 1, 2] * 4


@pytest.mark.parametrize("order", [[0] * 12, range(11), range(1, 13), range(-1, 11)])
def test_an_order_must_give_each_rank_a_slot_of_its_own(order):
    with pytest.raises(ValueError, match="slot of its own"):
        two_rail_plan().target.score(flows_of(TRAFFIC), np.array(order))
