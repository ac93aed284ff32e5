"""On a real kernel with two sockets, five NUMA nodes and a NIC on each socket, ranks get what the plan says.

Python is slow in the guest, so most plans are made outside it, from its XML.
"""

import json
import shlex

import pytest
from support.beds import run_in_guest
from support.commands import ROOT, TOPOMAP, run
from support.mpis import get_mpi
from support.planning import flows

import topomap
from topomap.base.indexes import to_mask

pytestmark = [pytest.mark.slow, pytest.mark.ci, pytest.mark.timeout(1800)]

CPUS_PER_NUMA_NODE = 4
NIC_OF_NODE = ("eth0", "eth0", "eth1", "eth1")
AWAY = 15
TRAFFIC = flows(8, (0, 5, 900), (1, 3, 900), (2, 7, 900), (4, 6, 900), (0, 2, 90), (1, 4, 90))

START = "cd /run/out; ip link set eth0 up; ip link set eth1 up"
ENTER_CGROUP = """
echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/job
echo 6-7,12-15 >/sys/fs/cgroup/job/cpuset.cpus
echo 1,3 >/sys/fs/cgroup/job/cpuset.mems
echo $$ >/sys/fs/cgroup/job/cgroup.procs
"""
# The MPI, the part of the node, the traffic and the memory.
JOBS = {
    "strict": ("openmpi4", "whole", TRAFFIC, "strict"),
    "local": ("openmpi5", "whole", 4, "local"),
    "hydra": ("mpich5", "whole", TRAFFIC, "strict"),
    "cgroup": ("openmpi4", "part", 3, "strict"),
}


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    program = tmp_path_factory.mktemp("program") / "pages"
    run(["cc", ROOT / "tests/programs/pages.c", "-o", program])
    return f"{program} {AWAY}"


def under(mpi_name, *argv):
    return shlex.join(["env", *(f"{key}={value}" for key, value in get_mpi(mpi_name).env.items()), *map(str, argv)])


@pytest.fixture(scope="module")
def launched(pages, tmp_path_factory):
    """The folder with each job's plan and output. One boot describes the guest, and one runs all the jobs."""
    out, plans = tmp_path_factory.mktemp("guest"), tmp_path_factory.mktemp("plans")
    describe = "lstopo-no-graphics --disallowed"
    run_in_guest(f"{START}; {describe} whole.xml {ENTER_CGROUP} {describe} part.xml", out, timeout_s=600)
    lines = {}
    for name, (mpi_name, node, traffic, memory) in JOBS.items():
        cluster = topomap.read_cluster(node=out / f"{node}.xml", hosts="guest")
        plan = topomap.make_plan(traffic, cluster, memory=memory)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", get_mpi(mpi_name).env["PATH"])
            topomap.write_plan(plan, plans / name)
        lines[name] = f"{under(mpi_name, plans / name / 'launch.sh')} {pages}"
    script = [START, *(f"{lines[name]} >{name}.out" for name in ("strict", "local", "hydra")), ENTER_CGROUP]
    script += [f"{lines['cgroup']} >cgroup.out", f"{lines['hydra']} >refused.out 2>&1 || echo failed >>refused.out"]
    run_in_guest("\n".join(script), out, timeout_s=900)
    return plans, out


def check(plan, output, *, strict):
    expected = []
    for rank, position in enumerate(plan.binding):
        binding = plan.bindings[position]
        (node,) = {cpu // CPUS_PER_NUMA_NODE for cpu in binding.cpus}
        assert binding.mems == (node,)
        after_moving = node if strict else AWAY // CPUS_PER_NUMA_NODE
        masks = f"{to_mask(binding.cpus):x} {1 << node:x} {1 << after_moving:x}"
        expected.append(f"pages {rank} {masks} {NIC_OF_NODE[node]}")
    assert sorted(output.read_text().splitlines()) == expected


@pytest.mark.parametrize("name", JOBS)
def test_ranks_get_their_cpus_their_pages_and_the_nic_of_their_socket(launched, name):
    plans, out = launched
    check(topomap.load(plans / name), out / f"{name}.out", strict=JOBS[name][-1] == "strict")


def test_a_plan_for_the_whole_node_fails_inside_a_cgroup(launched):
    assert (launched[1] / "refused.out").read_text().endswith("failed\n")


def test_run_discovers_the_guest_and_gives_heavy_pairs_a_numa_node_each(pages, tmp_path):
    TRAFFIC.save(tmp_path / "traffic")
    line = under("openmpi4", *TOPOMAP, "run", "--traffic", "traffic", "--memory", "strict", "-o", "plan")
    run_in_guest(f"{START}; {line} -- {pages} >run.out", tmp_path, timeout_s=1500)
    plan = topomap.load(tmp_path / "plan")
    check(plan, tmp_path / "run.out", strict=True)
    nodes = [plan.bindings[position].mems for position in plan.binding]
    assert [nodes[rank] for rank in (0, 1, 2, 4)] == [nodes[rank] for rank in (5, 3, 7, 6)]


def test_verify_passes_in_the_guest_and_finds_pages_on_another_node(launched, tmp_path):
    plan = launched[0] / "strict"
    verify = under("openmpi4", *TOPOMAP, "verify", plan, "--json")
    spoiled = shlex.join(["--", str(plan / "launch.sh"), "numactl", "--membind=3"])
    run_in_guest(f"{START}; {verify} >right.json; {verify} {spoiled} >wrong.json || true", tmp_path, timeout_s=1500)
    assert json.loads((tmp_path / "right.json").read_text())["passed"]
    found = {(each["rank"], each["what"]) for each in json.loads((tmp_path / "wrong.json").read_text())["differences"]}
    loaded = topomap.load(plan)
    elsewhere = [rank for rank, position in enumerate(loaded.binding) if loaded.bindings[position].mems != (3,)]
    assert found == {(rank, what) for rank in elsewhere for what in ("memory policy", "node of a new page")}
