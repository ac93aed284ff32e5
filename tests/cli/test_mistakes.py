"""The slips that users make on the command line, and what they are told."""

import os
import subprocess

import pytest
from support.commands import ROOT, TOPOMAP

import topomap

NODE = ROOT / "examples/node.xml"
TRAFFIC = ROOT / "examples/lammps-64.npz"


@pytest.mark.parametrize("other", [{"hosts": "c,d"}, {"node_count": 3}, {"fabric": ROOT / "examples/topology.conf"}])
def test_a_saved_cluster_does_not_override_other_machine_options_silently(tmp_path, other):
    cluster = topomap.read_cluster(node=NODE, hosts="a,b")
    cluster.save(tmp_path / "saved")
    assert topomap.read_cluster(node=tmp_path / "saved") == cluster
    with pytest.raises(topomap.TopomapError, match="has its own hosts"):
        topomap.read_cluster(node=tmp_path / "saved", **other)
