import matplotlib
import pytest
from support.commands import ROOT

import topomap

matplotlib.use("agg")


@pytest.fixture(scope="session")
def lammps():
    """A timed trace of 16 ranks on two locations of two hosts."""
    return topomap.load(ROOT / "notebooks/data/lammps-16.npz")


@pytest.fixture(scope="session")
def probes():
    return topomap.load(ROOT / "notebooks/data/probes")


@pytest.fixture(scope="session")
def lammps_plan(lammps):
    fabric = ROOT / "notebooks/data/probes/network.fabric"
    return topomap.make_plan(lammps, topomap.read_cluster(node="pack:2 core:2 pu:1", hosts="n[0-3]", fabric=fabric))
