"""Which CPUs, memory and devices the ranks get, whatever their traffic."""

import collections
import dataclasses
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.planning import bindings_of, cluster_of, hosts_of, node_of, plan_of, random_traffic

import topomap
from topomap.base.errors import Notice, TopomapError
from topomap.machine.cluster import Cluster, Host
from topomap.machine.hwloc.reader import read_node
from topomap.model.devices import fastest_nics
from topomap.place.slots.layout import apportion


def cpus(plan):
    return [binding.cpus for binding in bindings_of(plan)]


def firmware_distance(node, share, device):
    """From the node's own tables alone."""
    rows = [[i for i, m in enumerate(node.memories) if set(m.near_cpus) & set(c)] for c in (share, device.near_cpus)]
    table = node.memory_distances
    return min(table[a][b] if table else 10 + 10 * (a != b) for a, b in itertools.product(*rows))


def check_devices(node, bindings, devices, names_of):
    """Each rank's first device is one of its nearest, and ranks with the same choice are spread evenly over it."""
    loads = collections.defaultdict(collections.Counter)
    for binding in bindings:
        distances = {device.name: firmware_distance(node, binding.cpus, device) for device in devices}
        nearest = tuple(name for name, distance in distances.items() if distance == min(distances.values()))
        assert names_of(binding)[0] in nearest
        loads[nearest].update(dict.fromkeys(nearest, 0))
        loads[nearest].update(name for name in names_of(binding) if name in nearest)
    assert all(max(load.values()) - min(load.values()) <= 1 for load in loads.values()), loads


def test_every_recorded_machine_gets_valid_shares_and_near_balanced_devices(shared_data):
    for path in sorted(shared_data.glob("machines/*.xml")):
        node, _ = read_node(path)
        numa_nodes = len({memory.near_cpus for memory in node.memories if memory.near_cpus})
        awkward = next(n for n in (7, 5, 3, 1) if n == 1 or (n < len(node.cores) and len(node.cores) % n))
        for ranks in {1, numa_nodes, len(node.gpus), len(node.cores), awkward} & set(range(1, len(node.cores) + 1)):
            print(path.name, ranks)
            bindings = bindings_of(plan_of(ranks, cluster_of(node)))
            used = [cpu for binding in bindings for cpu in binding.cpus]
            assert len(used) == len(set(used)) and set(used) <= set(node.cpus)
            assert len({len({node.core_of[cpu] for cpu in binding.cpus}) for binding in bindings} - {0}) == 1
            host_memory = {memory.os_index for memory in node.memories if memory.kind == "dram"}
            assert all(binding.cpus and binding.mems and set(binding.mems) <= host_memory for binding in bindings)
            if nics := fastest_nics(node, None):
                check_devices(node, bindings, nics, lambda binding: binding.nics)
            if node.gpus:
                check_devices(node, bindings, node.gpus, lambda binding: binding.gpus)


def test_every_recorded_machine_gives_a_valid_plan_for_real_traffic(shared_data):
    for path in sorted(shared_data.glob("machines/*.xml")):
        node, _ = read_node(path)
        plan = plan_of(random_traffic(2 * len(node.cores)), cluster_of(node, 2), effort="fast")
        assert sorted(zip(hosts_of(plan), cpus(plan), strict=True)) == sorted(
            (host, core.cpus) for host in ("n0", "n1") for core in node.cores
        )
        assert plan.outcome.plan.cost <= plan.outcome.default.cost * (1 + 1e-9)


@given(st.data())
def test_shares_are_equal_disjoint_and_inside_any_cgroup(data):
    node = node_of("pack:2 numa:2 l3:2 core:3 pu:2", nics=[1])
    cores = data.draw(st.lists(st.sampled_from(node.cores), min_size=1, unique=True))
    allowed = tuple(sorted(cpu for core in cores for cpu in core.cpus))
    hosts = data.draw(st.integers(1, 3))
    threads = data.draw(st.none() | st.integers(1, len(cores)))
    ranks = data.draw(st.integers(1, hosts * (len(cores) // (threads or 1))))
    cluster = cluster_of(node, hosts, cgroup_cpus=allowed, cpus=allowed)
    plan = plan_of(
        random_traffic(ranks), cluster, threads_per_rank=threads, pack=data.draw(st.booleans()), effort="fast"
    )
    used = [(host, cpu) for host, share in zip(hosts_of(plan), cpus(plan), strict=True) for cpu in share]
    assert len(used) == len(set(used)) and {cpu for _, cpu in used} <= set(allowed)
    assert {len(share) for share in cpus(plan)} == {2 * threads if threads else len(cpus(plan)[0])} != {0}


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 9)), min_size=1, max_size=8), st.floats(0, 1))
def test_apportioning_gives_out_everything_within_the_limits(parts, fullness):
    weights, limits = zip(*parts, strict=True)
    counts = apportion(int(sum(limits) * fullness), weights, limits)
    assert sum(counts) == int(sum(limits) * fullness)
    assert all(0 <= count <= limit for count, limit in zip(counts, limits, strict=True))


def test_few_ranks_are_spread_over_hosts_numa_nodes_and_caches():
    plan = plan_of(8, cluster_of("numa:2 l3:2 core:4 pu:1", 2), threads_per_rank=1)
    assert list(zip(hosts_of(plan), cpus(plan), strict=True)) == [
        (h, (c,)) for h in ("n0", "n1") for c in (0, 4, 8, 12)
    ]


def test_packing_fills_one_host_from_its_first_core():
    plan = plan_of(6, cluster_of("numa:2 l3:2 core:4 pu:1", 2), pack=True)
    assert (set(hosts_of(plan)), cpus(plan)) == ({"n0"}, [(cpu,) for cpu in range(6)])


def test_without_a_thread_count_a_rank_gets_all_it_can_without_straddling_numa_nodes():
    assert [len(share) for share in cpus(plan_of(3, cluster_of("numa:2 core:12 pu:1")))] == [6, 6, 6]
    assert cpus(plan_of(1, cluster_of("numa:2 core:2 pu:1"))) == [(0, 1, 2, 3)]


def test_two_ranks_that_ask_for_five_cores_get_five_even_across_a_cache_boundary():
    allowed = tuple(range(6, 16))
    plan = plan_of(2, cluster_of("l3:2 core:8 pu:1", cgroup_cpus=allowed, cpus=allowed), threads_per_rank=5)
    assert sorted(cpus(plan)) == [(6, 7, 13, 14, 15), (8, 9, 10, 11, 12)]


def test_a_four_core_allocation_gives_each_of_two_ranks_two():
    assert cpus(plan_of(2, cluster_of("numa:4 core:8 pu:1", cpus=(8, 9, 10, 11)))) == [(8, 9), (10, 11)]


def test_each_host_is_planned_from_its_own_topology():
    types = (node_of("pack:2 core:12 pu:1"), node_of("pack:2 core:10 pu:1"))
    plan = plan_of(44, Cluster(types, (Host("big", 0), Host("small", 1))))
    assert list(zip(hosts_of(plan), cpus(plan), strict=True)) == [
        (host, (cpu,)) for host, cores in (("big", 24), ("small", 20)) for cpu in range(cores)
    ]


def test_gaps_in_cpu_and_numa_numbers_are_kept_as_on_a64fx():
    numbers = ",".join(map(str, range(12, 60)))
    plan = plan_of(4, cluster_of(f"numa:4(indexes=4,5,6,7) core:12 pu:1(indexes={numbers})"))
    assert [(b.cpus[0], b.cpus[-1], b.mems) for b in bindings_of(plan)] == [
        (12 * n - 36, 12 * n - 25, (n,)) for n in range(4, 8)
    ]


def test_hardware_threads_count_only_when_asked_for():
    cluster = cluster_of("core:2 pu:2")
    with pytest.raises(TopomapError, match=r"rank 2 has no slot(.|\n)*--oversubscribe"):
        plan_of(4, cluster)
    assert cpus(plan_of(4, cluster, hwthreads=True)) == [(0,), (1,), (2,), (3,)]
    assert cpus(plan_of(4, cluster, oversubscribe=True)) == [(0, 1), (0, 1), (2, 3), (2, 3)]


def test_reserving_a_thread_leaves_its_core_idle():
    assert cpus(plan_of(1, cluster_of("core:3 pu:2"), reserve_cpus="1")) == [(2, 3, 4, 5)]


@pytest.mark.parametrize(
    ("kind", "ranks", "used"),
    [("auto", 2, [0, 1]), ("auto", 4, [0, 1, 2, 3]), ("efficiency", 2, [2, 3]), ("any", 2, [0, 1, 2, 3])],
)
def test_cores_are_chosen_by_kind(kind, ranks, used):
    node = node_of("core:4 pu:1")
    node = dataclasses.replace(node, cores=tuple(dataclasses.replace(c, kind=c.cpus[0] // 2) for c in node.cores))
    assert [cpu for share in cpus(plan_of(ranks, cluster_of(node), core_kind=kind)) for cpu in share] == used


def test_high_bandwidth_memory_is_chosen_apart_from_the_cpus(shared_data):
    cluster = cluster_of(shared_data / "machines/heteromem-v3.xml")
    ordinary, fast = (bindings_of(plan_of(4, cluster, memory=memory)) for memory in ("strict", "hbm"))
    assert [b.cpus for b in ordinary] == [b.cpus for b in fast] and len({b.cpus for b in fast}) == 4
    assert [(b.mems, b.memory_policy) for b in ordinary] == [((node,), "bind") for node in range(4)]
    assert [(b.mems, b.memory_policy) for b in fast] == [((node,), "preferred") for node in (7, 4, 5, 6)]


def test_memory_outside_the_cgroup_is_not_named():
    assert [b.mems for b in bindings_of(plan_of(2, cluster_of("numa:2 core:2 pu:1", memories=(1,))))] == [(1,), (1,)]


def test_gpus_follow_their_numa_nodes_and_not_their_numbers(shared_data):
    plan = plan_of(8, cluster_of(shared_data / "machines/eas-tioga.xml"))
    assert [b.gpus for b in bindings_of(plan)] == [(f"gpu{index}",) for index in (4, 5, 2, 3, 6, 7, 0, 1)]


def test_requested_gpus_are_loaded_evenly_even_if_some_are_far(shared_data):
    plan = plan_of(12, cluster_of(shared_data / "machines/westmere-interleaved-pci.xml"), gpus_per_rank=1)
    assert collections.Counter(b.gpus for b in bindings_of(plan)) == {(f"gpu{index}",): 4 for index in range(3)}


def test_the_progress_core_is_near_the_nic_and_no_ranks():
    bindings = bindings_of(plan_of(3, cluster_of(node_of("numa:2 core:2 pu:1", nics=[1])), progress_core=True))
    assert [(b.cpus, b.progress_cpus) for b in bindings] == [((cpu,), (3,)) for cpu in range(3)]


def test_a_nic_of_unknown_place_is_reported_and_can_be_overridden():
    cluster = cluster_of(node_of("numa:2 core:2 pu:1", nics=[None]))
    with pytest.warns(Notice, match="--device-node mlx5_0=NODE"):
        assert cpus(plan_of(1, cluster, threads_per_rank=1)) == [(0,)]
    assert cpus(plan_of(1, cluster, threads_per_rank=1, device_node={"ib0": 1})) == [(2,)]


def test_a_host_files_slots_set_each_hosts_load():
    cluster = Cluster((node_of("core:8 pu:1"),), (Host("a", slots=1), Host("b", slots=3)))
    assert hosts_of(plan_of(4, cluster)) == ["a", "b", "b", "b"]
    with pytest.raises(TopomapError, match="the hosts' slots hold 4 of the 5"):
        plan_of(5, cluster)


def test_a_host_that_is_too_small_for_its_turn_stays_empty():
    cluster = Cluster((node_of("core:32 pu:1"),), (Host("a"), Host("b", slots=1), Host("c")))
    assert hosts_of(plan_of(8, cluster)) == ["a"] * 4 + ["c"] * 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranks_per_node": 1}, "rank 2 has no slot"),
        ({"ranks_per_node": 3, "threads_per_rank": 2}, "room for 2"),
        ({"threads_per_rank": 5}, "does not fit the 4 usable cores"),
        ({"gpus_per_rank": 1}, "0 usable GPUs"),
        ({"memory": "hbm"}, "no high-bandwidth memory"),
        ({"core_kind": "efficiency"}, "no core of 'n0' is left"),
        ({"device_node": {"mlx9": 0}}, "which no node has"),
        ({"pin": {0: "elsewhere"}}, "unknown host 'elsewhere'"),
        ({"pin": {9: "n0"}}, "names rank 9"),
        ({"pin": dict.fromkeys(range(3), "n0")}, "3 ranks on 'n0', which gets 2"),
        ({"threads_per_rank": 0}, "--threads-per-rank cannot be 0"),
        ({"engine": "metis"}, "--engine cannot be 'metis'"),
        ({"effort": "huge"}, "--effort cannot be 'huge'"),
        ({"jobs": 0}, "--jobs cannot be 0"),
        ({"time_limit": 0}, "--time-limit cannot be 0"),
    ],
)
def test_an_impossible_request_is_refused(options, message):
    with pytest.raises(TopomapError, match=message):
        plan_of(4, cluster_of("core:4 pu:1", 2), **options)


def test_the_library_names_an_option_that_it_cannot_use():
    with pytest.raises(TopomapError, match=r"make_plan has no option 'threads'(.|\n)*threads_per_rank"):
        topomap.make_plan(2, cluster_of("core:4 pu:1"), threads=2)
    with pytest.raises(TopomapError, match=r"read_cluster has no option 'nodes'(.|\n)*node_count"):
        topomap.read_cluster(nodes=4)
    with pytest.raises(TopomapError, match="`distances` must be text or a path, not list"):
        topomap.read_cluster(distances=[[0, 1], [1, 0]])
