"""Leaders and libtopomap on a kernel with several NUMA nodes, whose own reports are the oracle."""

import dataclasses
import shlex

import pytest
from support.beds import Bed, run_in_guest
from support.commands import ROOT
from support.mpis import get_mpi
from support.planning import node_of, plan_of
from support.runtime import MIB, PROGRAMS, build_view, by_rank, views

from topomap.launch.context import LaunchContext
from topomap.launch.folder import write_plan
from topomap.launch.options import LaunchOptions
from topomap.launch.runtime import Runtime
from topomap.machine.cluster import Cluster, Host
from topomap.system.launchers.detect import assumed_launcher
from topomap.system.nic import Nic

NIC_NODES = (0, 2)

# Two hosts, each of which has one of the guest's NICs in place of its virtual cable.
SCRIPT = """
cd /run/out
export {variables}
cluster={cluster}
HOSTS=2 TRUNK_RATE= $cluster up
for i in 0 1; do
    cat /sys/class/net/eth$i/device/../numa_node >>nic-nodes
    ip -n $BED-n$i link del eth0
    ip link set eth$i netns $BED-n$i name eth0
    ip -n $BED-n$i addr add 10.77.0.$((i + 1))/24 dev eth0
    ip -n $BED-n$i link set eth0 up
done
$cluster exec n0 {plan}/launch.sh sh -c '{view} && exec {repeat} allreduce {size} 1' >output
"""


def write_guest_plan(folder):
    """Made out here, since Python is slow in the guest."""
    node = node_of("pack:2 numa:2 core:2 pu:2")
    nics = [Nic("eth0", node.memories[numa].near_cpus, "ethernet", "eth0") for numa in NIC_NODES]
    types = tuple(dataclasses.replace(node, nics=(nic,)) for nic in nics)
    plan = plan_of(8, Cluster(types, (Host("n0", 0), Host("n1", 1))))
    request = LaunchContext(assumed_launcher("openmpi4"), None, LaunchOptions())
    options = Runtime(hierarchical=True, always=True).added_to(request, plan).options
    write_plan(plan, folder, launcher="openmpi4", options=options)
    return folder


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.timeout(1100)
def test_only_the_rank_on_the_nics_node_uses_the_network(tmp_path):
    mpi = get_mpi("openmpi4")
    script = SCRIPT.format(
        variables=shlex.join(f"{name}={value}" for name, value in Bed("guest").env(mpi).items()),
        cluster=ROOT / "tests/beds/netns-cluster.sh",
        plan=write_guest_plan(tmp_path / "plan"),
        view=build_view(tmp_path),
        repeat=mpi.compile(PROGRAMS / "repeat.c"),
        size=MIB,
    )
    run_in_guest(script, tmp_path, timeout_s=900)
    assert tuple(map(int, (tmp_path / "nic-nodes").read_text().split())) == NIC_NODES
    output = (tmp_path / "output").read_text()

    numa = by_rank(output, "numa")
    senders = [rank for rank, sent in enumerate(by_rank(output, "tcp")) if sent > MIB / 10]
    assert numa == [0, 1, 2, 3] * 2
    assert senders == [0, 6]
    assert tuple(numa[rank] for rank in senders) == NIC_NODES

    seen = views(output)
    assert len(seen) == 8
    for rank, own in enumerate(seen):
        node = NIC_NODES[rank // 4]
        assert (int(own["node_leader"]), int(own["buffer"])) == (senders[rank // 4], node)
        assert {int(cpu) // 4 for cpu in own["bound"].split(",")} == {node}
