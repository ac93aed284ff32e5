"""The probes on a real kernel with five NUMA nodes, two NICs and soft-RoCE. The guest's timings mean nothing."""

import itertools
import shlex

import pytest
from support import beds, commands, mpis

from topomap.machine.probe_folder import read_probes

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]

CPU_NODES, MEMORY_NODES = range(4), range(5)

# The two NICs are cabled together, so eth1 can be the far end of eth0 once it is in a namespace of its own.
# Soft-RoCE knows only the first namespace, so its two "hosts" differ in nothing but their names.
SCRIPT = """
exec 2> >(cat)  # no progress bar, which is dear to draw in an emulator
ip link set eth0 up
ip link set eth1 up
ip addr add 10.78.0.1/24 dev eth0
modprobe -a crc32_generic rdma_rxe ib_uverbs
rdma link add rxe0 type rxe netdev eth0
{topomap} probe --quick -o /run/out/whole

ip netns add peer
ip link set eth1 netns peer
ip -n peer addr add 10.78.0.2/24 dev eth1
ip -n peer link set eth1 up
ip netns exec peer {topomap} probe --serve 10.78.0.2:7400 &
until ip netns exec peer ss -ltn | grep -q 7400; do kill -0 $!; sleep 1; done

mkdir /sys/fs/cgroup/job
echo +cpuset +memory >/sys/fs/cgroup/cgroup.subtree_control
echo 4-5,8-11 >/sys/fs/cgroup/job/cpuset.cpus
echo 1-2 >/sys/fs/cgroup/job/cpuset.mems
echo 200M >/sys/fs/cgroup/job/memory.max
(
    echo $BASHPID >/sys/fs/cgroup/job/cgroup.procs
    exec {topomap} probe memory io --quick --peer 10.78.0.2:7400 -o /run/out/job
)

{mpi_env} mpiexec -n 2 --bind-to none --mca btl self,tcp --mca btl_tcp_if_include lo unshare --uts sh -c \\
    'hostname host$OMPI_COMM_WORLD_RANK; exec "$@"' - {topomap} probe network --quick --rail rxe0 -o /run/out/network
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    commands.require("rdma", "ibv_devices")
    out = tmp_path_factory.mktemp("guest")
    mpi_env = shlex.join(["env", *(f"{name}={value}" for name, value in mpis.get_mpi("openmpi4").env.items())])
    beds.run_in_guest(SCRIPT.format(topomap=shlex.join(commands.TOPOMAP), mpi_env=mpi_env), out, timeout_s=2200)
    return out


@pytest.fixture(scope="module")
def whole(results):
    return read_probes(results / "whole").nodes[0]


@pytest.fixture(scope="module")
def job(results):
    return read_probes(results / "job").nodes[0]


def test_every_cpu_domain_is_measured_against_every_memory(whole):
    paths = whole.node.profile.memory
    assert [(path.cpu_node, path.memory_node) for path in paths] == list(itertools.product(CPU_NODES, MEMORY_NODES))
    assert all(value > 0 for path in paths for name, value in vars(path).items() if not name.endswith("node"))


def test_every_page_was_on_the_intended_node(whole):
    for kind in ("memory", "io"):
        checks = [series for series in whole.parts[kind].series if series.quantity == "pages_on_node_fraction"]
        assert {series.where["memory_node"] for series in checks} == set(MEMORY_NODES)
        assert {series.samples for series in checks} == {(1,)}


def test_each_class_of_core_pair_is_measured(whole):
    profile = whole.node.profile
    assert set(profile.levels) == {curve.level for curve in profile.copies} == {"thread", "core", "numa", "package"}


def test_both_nics_are_found_on_their_nodes(whole):
    assert {nic.interface: nic.near_cpus for nic in whole.node.nics} == {"eth0": (0, 1, 2, 3), "eth1": (8, 9, 10, 11)}
    for nic, home in (("rxe0", 0), ("eth1", 2)):
        paths = [path for path in whole.node.profile.devices if path.device == nic]
        assert [path.memory_node for path in paths] == list(MEMORY_NODES)
        assert max(paths, key=lambda path: path.receive_bytes_per_s).memory_node == home


def test_verbs_run_over_soft_roce_but_do_not_count_as_a_measurement_of_the_nic(whole):
    moved = {
        (s.where["memory_node"], s.quantity) for s in whole.parts["io"].series if s.where.get("transport") == "verbs"
    }
    quantities = [f"{load}{way}_bytes_per_s" for load in ("", "loaded_") for way in ("send", "receive")]
    assert moved == set(itertools.product(MEMORY_NODES, ["latency_ns", *quantities]))
    assert all(path.inferred for path in whole.node.profile.devices)
    assert any("RDMA works, but in software" in note for note in whole.parts["io"].notes)


def test_hwloc_reads_the_matrices(results, whole):
    text = commands.run(["lstopo-no-graphics", "-i", results / "whole/guest.xml", "-p", "--distances"]).stdout
    rows = text.split("name MeasuredLatency")[1].splitlines()[2:6]
    expected = [round(path.latency_ns) for path in whole.node.profile.memory if path.memory_node in CPU_NODES]
    assert [int(cell) for row in rows for cell in row.split()[1:]] == expected


def test_a_job_stays_inside_its_cgroup(job):
    assert {(path.cpu_node, path.memory_node) for path in job.node.profile.memory} == {(1, 1), (1, 2), (2, 1), (2, 2)}
    assert {series.where.get("memory_node", 1) for part in job.parts.values() for series in part.series} == {1, 2}


def test_a_job_with_little_memory_takes_smaller_buffers_and_says_so(job):
    assert any("memory is short" in note for note in job.parts["memory"].notes)


def test_a_nic_is_measured_through_a_peer(job):
    measured = [(path.device, path.memory_node, path.inferred) for path in job.node.profile.devices]
    assert measured == [("rxe0", 1, False), ("rxe0", 2, False)]


def test_an_rdma_rail_is_measured_between_ranks(results):
    network = read_probes(results / "network").network
    assert [(route.name, route.transport) for route in network.routes] == [("mpi", "mpi"), ("rxe0", "verbs")]
    assert network.fabric.rails["rxe0"].bandwidth_bytes_per_s > 0
