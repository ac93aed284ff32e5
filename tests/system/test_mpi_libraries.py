"""A library is one class, and its variables are spelt nowhere else."""

import ast
import re

import pytest
from support.commands import ROOT, run
from support.nic_nodes import NODES, rank_environment, write_node
from support.planning import cluster_of, node_of, plan_of

import topomap
from topomap.advise.advisory import advice_for
from topomap.launch.folder import write_plan
from topomap.launch.options import LaunchOptions
from topomap.machine.profile import Profile
from topomap.system.mpi import LIBRARIES
from topomap.system.mpi.detection import family_of, identify, require_mpi
from topomap.system.mpi.layer import Limit, is_listed
from topomap.system.mpi.library import MpiLibrary
from topomap.system.mpi.settings import layers_of, nic_settings
from topomap.trace.traffic import Traffic

pytestmark = pytest.mark.filterwarnings("ignore::topomap.base.errors.Notice")

VARIABLE = re.compile(r"\b(?:OMPI|OPAL|I_MPI|MPICH|MPIR|MV2|MVP|UCX|FI|NCCL)_\w*")
OWNERS = ("system/mpi/", "system/launchers/")
ALLOWED = {
    "base/files.py": {"MPICH_RANK_ORDER"},  # the name of a file
}


def spelt_in(source):
    """Comments and docstrings may mention a variable."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    texts = (str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
    return {name for text in texts for name in VARIABLE.findall(text)}


def test_no_variable_of_a_library_is_spelt_outside_its_folder():
    package = ROOT / "topomap"
    found = {str(path.relative_to(package)): spelt_in(path.read_text()) for path in package.rglob("*.py")}
    assert "UCX_NET_DEVICES" in found["system/mpi/ucx.py"]
    assert {file: names for file, names in found.items() if names and not file.startswith(OWNERS)} == ALLOWED


def test_the_search_finds_a_spelling_and_knows_every_librarys_prefix():
    assert spelt_in('"""Reads UCX_TLS."""\nx = {"FI_PROVIDER": f"OMPI_MCA_{y}"}') == {"FI_PROVIDER", "OMPI_MCA_"}
    advised = [name for layer in layers_of() for table in layer.spellings.values() for name in table]
    assert all(map(VARIABLE.fullmatch, [*nic_settings(), *advised]))


@pytest.mark.parametrize(
    ("banner", "family"),
    [("Open MPI vgitclone", "openmpi"), ("Open MPI v10.4.0", "openmpi"), ("MVAPICH2 2.3.7", "mpich"), ("", "mpich")],
)
def test_a_library_without_a_known_version_still_has_a_family(banner, family):
    assert family_of(banner) == family


class ToyMpi(MpiLibrary):
    name = "toy"
    banners = (r"Toy MPI ([0-9.]+)",)
    limits = {"TOY_ONLY": Limit(None, is_listed)}  # noqa: RUF012
    choices = ("TOY_ONLY", "TOY_PORTS")
    spellings = {"no-single-copy": {"TOY_COPIES": "2"}}  # noqa: RUF012

    def rank_variables(self, rank):
        ports = rank.ports(self.choices)
        return rank.defaults({"TOY_PORTS": "+".join(ports)}, self.choices) if ports else []


@pytest.fixture
def toy(monkeypatch, tmp_path):
    monkeypatch.setitem(LIBRARIES, "toy", ToyMpi())
    monkeypatch.setenv("HOME", str(tmp_path))


def test_a_new_library_is_detected_although_it_also_calls_itself_mpich(toy, tmp_path):
    source = ROOT / "tests/programs/named_mpi.c"
    run(["cc", "-shared", "-fPIC", '-DBANNER="Toy MPI 1.2, from MPICH 4.1"', source, "-o", tmp_path / "libmpi.so"])
    library = require_mpi(str(tmp_path))
    assert (library.name, library.version, library.title) == ("toy", (1, 2), "Toy MPI 1.2")


def test_a_new_library_is_told_its_nics_and_its_own_list_is_obeyed(toy, tmp_path, monkeypatch):
    cluster = topomap.read_cluster(node=write_node(NODES["three rails"], tmp_path / "node.xml"), hosts="n0,n1")

    def ports(mpi, inherited=None):
        plan, options = topomap.make_plan(4, cluster), LaunchOptions(mpi=mpi)
        write_plan(plan, tmp_path / "plan", launcher="slurm", force=True, options=options)
        return rank_environment(tmp_path / "plan", 3, inherited).get("TOY_PORTS")

    assert ports("toy") == "mlx5_0:1+mlx5_1:1+mlx5_2:1"
    assert ports("toy", {"TOY_PORTS": "mine"}) == "mine"
    assert ports("mpich") is None
    monkeypatch.setenv("TOY_ONLY", "mlx5_1")
    assert {binding.nics for binding in topomap.make_plan(4, cluster).bindings} == {("mlx5_1",)}


def test_a_new_library_spells_advice(toy):
    node = node_of("core:2 pu:1", profile=Profile(forbidden_copies={"cma": "Operation not permitted"}))
    advisory = advice_for(
        Traffic.from_pairs([0], [1], [10**6], [1]), plan_of(2, cluster_of(node)), identify("Toy MPI 1")
    )
    assert advisory.settings == {"TOY_COPIES": "2"}
