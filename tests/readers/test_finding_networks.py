"""The network of a job with no --fabric: from a probe's folder, and from a script that answers as Slurm does."""

import json
import os
import shutil
import warnings

import pytest
from support.commands import ROOT
from support.fabrics import fat_tree

import topomap
from topomap.machine.fabrics.finding import DefaultFabric, find_fabric
from topomap.machine.fabrics.formats import read_fabric
from topomap.machine.probed import NETWORK_PROBE_FORMAT, NetworkProbe, ProbePart
from topomap.system.schedulers import slurm

HOSTS = ["n0", "n1", "n2", "n3"]
TREE = """\
SwitchName=left Level=0 LinkSpeed=1 Nodes=n[0,2]
SwitchName=right Level=0 LinkSpeed=1 Nodes=n[1,3]
SwitchName=unused Level=0 LinkSpeed=1
SwitchName=top Level=1 LinkSpeed=1 Nodes=n[0-3] Switches=left,right,unused
"""
OLD_BLOCKS = "BlockName=b0 BlockIndex=0 Nodes=n[0,2]\nBlockName=b1 BlockIndex=1 Nodes=n[1,3]\n"
BLOCKS = """\
BlockName=b0 BlockIndex=0 Nodes=n0 BlockSize=1
BlockName=b1 BlockIndex=1 Nodes=n2 BlockSize=1
BlockName=b2 BlockIndex=2 Nodes=n1 BlockSize=1
BlockName=b3 BlockIndex=3 Nodes=n3 BlockSize=1
AggregatedBlock=b[0-1] BlockIndex=4 Nodes=n[0,2] BlockSize=2
AggregatedBlock=b[2-3] BlockIndex=5 Nodes=n[1,3] BlockSize=2
AggregatedBlock=b[0-3] BlockIndex=6 Nodes=n[0-3] BlockSize=4
"""
PAIRS = topomap.Traffic.from_pairs([0, 2], [1, 3], [10**9] * 2, ranks=4)


@pytest.fixture
def fake_slurm(tmp_path, monkeypatch):
    """Gives scontrol and sinfo these shell scripts. Each call is noted in the file `asked`."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "slurm.conf").touch()
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def install(scontrol, sinfo=":"):
        for name, script in (("scontrol", scontrol), ("sinfo", sinfo)):
            (folder / name).write_text(f'#!/bin/sh\necho {name} "$@" >>{tmp_path}/asked\n{script}\n')
            (folder / name).chmod(0o755)

    return install


def printing(text):
    return f"printf '%s' '{text}'"


@pytest.fixture
def probes(tmp_path):
    """A folder for --node whose probe has n0 and n2 on one switch."""
    folder = tmp_path / "probes"
    folder.mkdir()
    shutil.copy(ROOT / "examples/node.xml", folder / "n0.xml")
    store_probe(folder)
    return folder


def store_probe(folder, topology=TREE, disturbed=0):
    (folder.parent / "probed.conf").write_text(topology)
    with warnings.catch_warnings(record=True):
        probe = NetworkProbe(read_fabric(folder.parent / "probed.conf"), (), 0, ProbePart("", 0, 1, (), disturbed))
    NETWORK_PROBE_FORMAT.write(probe, folder / "network.fabric")


def pairs_share_switches(node="core:1 pu:1"):
    host = topomap.make_plan(PAIRS, topomap.read_cluster(node=node, hosts="n[0-3]")).host
    return host[0] % 2 == host[1] % 2 and host[2] % 2 == host[3] % 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("answer", [TREE, OLD_BLOCKS, BLOCKS], ids=["tree", "blocks of 23.11", "blocks of 24.11"])
def test_partners_come_under_one_of_slurms_switches_after_one_question(fake_slurm, tmp_path, answer):
    fake_slurm(printing(answer))
    assert pairs_share_switches()
    assert (tmp_path / "asked").read_text() == "scontrol show topology\n"


@pytest.mark.parametrize(
    ("script", "note"),
    [
        (":", None),
        ("echo 'scontrol: error: No topology information available' >&2", None),
        (printing("RingName=r Nodes=n[0-3] RingSize=4\n"), None),
        ("echo 'slurm_load_topo error: Unable to contact slurm controller' >&2", "Unable to contact"),
        ("exec sleep 60", "did not finish"),
        (printing(TREE.replace("1,3", "1,4")), "it has no host 'n3'"),
        (printing(TREE.replace("LinkSpeed", "Novelty")), "cannot read"),
        (printing(TREE.replace("n[0,2]", "n[0,")), "brackets"),
    ],
)
def test_a_slurm_without_a_usable_answer_leaves_the_switches_unknown(fake_slurm, monkeypatch, script, note):
    if "sleep" in script:
        monkeypatch.setattr(slurm, "_ANSWER_S", 0.2)
    fake_slurm(script)
    found = find_fabric(HOSTS)
    assert found.fabric is None
    assert [note in sentence for sentence in found.notes] == [True] * bool(note)


def test_variables_that_would_spoil_the_answer_do_not_reach_scontrol(fake_slurm, monkeypatch):
    monkeypatch.setenv("SLURM_TOPO_LEN", "20")
    monkeypatch.setenv("SLURM_CLUSTERS", "other")
    fake_slurm(f'[ -z "$SLURM_TOPO_LEN$SLURM_CLUSTERS" ] && {printing(TREE)}')
    assert find_fabric(HOSTS).fabric


def test_the_partitions_topology_serves_where_the_default_one_is_flat(fake_slurm, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_PARTITION", "gpu")
    partition = "echo PartitionName=gpu Topology=racks"
    fake_slurm(f'case "$*" in "show partition gpu") {partition};; "show topology racks") {printing(BLOCKS)};; esac')
    assert pairs_share_switches()


def test_hosts_are_found_by_their_own_names_unless_slurms_nodes_share_one(fake_slurm, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_NODELIST", "n[0-3]")
    fake_slurm(printing(TREE), printing("n0 a.site\nn1 b.site\nn2 c.site\nn3 d.site\n"))
    graph = find_fabric(list("abcd")).fabric.to_networkx()
    switch = {graph.nodes[host]["name"]: next(iter(graph[host])) for host in range(4)}
    assert switch["a.site"] == switch["c.site"] != switch["b.site"] == switch["d.site"]
    assert find_fabric(["a", "a.site"]).fabric is None


def test_slurm_is_not_asked_needlessly(fake_slurm, probes, tmp_path, monkeypatch):
    fake_slurm(printing(TREE))
    assert find_fabric(HOSTS, "none", probes).fabric is None
    assert find_fabric(["n0"]).fabric is None
    assert not find_fabric(HOSTS, ROOT / "examples/topology.conf", probes).fabric.unasked
    assert topomap.read_cluster(node=probes, node_count=4).fabric is None
    assert pairs_share_switches(probes)
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "absent"))
    assert find_fabric(HOSTS).fabric is None
    assert not (tmp_path / "asked").exists()


@pytest.mark.parametrize("fault", ["damaged", "other hosts", "disturbed"])
def test_slurm_goes_before_a_probe_with_a_fault(fake_slurm, probes, fault):
    store_probe(probes, TREE.replace("n[", "m[") if fault == "other hosts" else TREE, 0.7 * (fault == "disturbed"))
    if fault == "damaged":
        os.truncate(probes / "network.fabric", 100)
    fake_slurm(":")
    with pytest.warns(topomap.Notice, match="the network probe .* is (not used|unsure)"):
        assert pairs_share_switches(probes) == (fault == "disturbed")
    fake_slurm(printing(TREE))
    assert find_fabric(HOSTS, node=probes).fabric.source == "Slurm's topology"


def test_a_damaged_network_leaves_the_probed_nodes_usable(shared_data, tmp_path):
    folder = shutil.copytree(shared_data / "probes/week1", tmp_path / "week1", copy_function=shutil.copyfile)
    os.truncate(folder / "network.fabric", 100)
    with pytest.warns(topomap.Notice, match="is not used"):
        assert topomap.read_cluster(node=folder, hosts="n[0-3]").types[0].profile.memory


def test_a_default_network_serves_only_its_own_hosts(tmp_path):
    default = DefaultFabric(str(ROOT / "examples/topology.conf"))
    assert find_fabric(HOSTS, default).fabric.source == default.path
    assert "it has no host 'gpu1'" in find_fabric(["n0", "gpu1"], default).notes[0]
    assert "cannot read" in find_fabric(HOSTS, DefaultFabric(str(tmp_path / "absent"))).notes[0]


@pytest.mark.parametrize(("leaves", "usable"), [(4096, True), (4097, False)])
def test_a_network_that_the_planner_would_refuse_is_not_taken(tmp_path, leaves, usable):
    fabric = fat_tree(leaves, 2, 1)
    NETWORK_PROBE_FORMAT.write(NetworkProbe(fabric, (), 0, ProbePart("", 0, 1)), tmp_path / "network.fabric")
    assert bool(find_fabric(fabric.hosts, node=tmp_path).fabric) == usable


def test_the_verdict_names_the_network_or_says_that_it_is_unknown(topomap_cli, probes):
    place = ("place", "--grid", "16x4", "--node", "probes", "--launcher", "slurm", "--force", "-o", "plan")
    assert "The network is from probes/network.fabric" in topomap_cli(*place, "--hosts", "n[0-3]").stdout
    stored = json.loads(topomap_cli("show", "plan", "--json").stdout)
    assert (stored["network"], stored["switches_unknown"]) == ("probes/network.fabric", False)
    without = json.loads(topomap_cli(*place, "--hosts", "n[0-3]", "--fabric", "none", "--json").stdout)
    assert (without["network"], without["switches_unknown"]) == (None, True)
    assert "The switches are unknown" in without["verdict"] and "give --fabric" in without["verdict"]
    assert "switches" not in str(topomap.make_plan(PAIRS, topomap.read_cluster(node="core:4 pu:1", hosts="n0,")))
