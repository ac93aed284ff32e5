"""Results written by the first release, which every later one must read. Never write these files again."""

import pytest
from support.commands import ROOT

import topomap
from topomap.base.errors import Notice
from topomap.base.summary import as_text
from topomap.machine.fabrics.formats import read_fabric
from topomap.machine.probe_folder import read_probes
from topomap.report.probe_summary import summarise_probes

NODE, NETWORK = ROOT / "tests/frozen/node-v1.probe", ROOT / "tests/frozen/network-v1.fabric"


def test_the_frozen_node_means_what_it_meant():
    probes = read_probes(NODE)
    profile = probes.nodes[0].node.profile
    assert profile.memory[0].latency_ns == pytest.approx(183, abs=1)
    assert [(path.device, path.inferred) for path in profile.devices] == [("eth0", False), ("eth1", True)]
    assert list(profile.forbidden_copies) == ["vmsplice"]
    assert "1 host with AMD EPYC: n0" in as_text(summarise_probes(probes))


def test_the_frozen_network_means_what_it_meant():
    with pytest.warns(Notice, match="disturbed 66% of the samples"):
        fabric = read_fabric(NETWORK)
    assert (fabric.hosts, fabric.switches) == (("n0", "n1", "n2", "n3"), ("switch0", "switch1"))
    assert fabric.links.bandwidth_bytes_per_s[-1] == pytest.approx(2.93e6, rel=0.01)
    assert fabric.rails["eth1"].bandwidth_bytes_per_s == pytest.approx(6.17e6, rel=0.01)
    assert "looks like 2 switches" in as_text(summarise_probes(read_probes(NETWORK)))


def test_one_hosts_result_serves_as_a_node():
    assert topomap.read_cluster(node=NODE, hosts="a,b").types[0].profile == read_probes(NODE).nodes[0].node.profile
