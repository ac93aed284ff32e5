"""A real program, built through pkg-config, asks libtopomap about plans whose answers follow from arithmetic."""

import dataclasses
import errno
import os
import re
import shutil

import pytest
from support import plans
from support.commands import require, run
from support.planning import cluster_of, node_of, plan_of
from support.runtime import TWO_LOCATIONS_LATENCIES, build_view, views

from topomap.launch.folder import write_plan
from topomap.machine.fabrics.formats import read_fabric
from topomap.machine.hwloc.reader import read_node
from topomap.system.native import NATIVE_DIR, native_path
from topomap.system.nic import Nic

SWITCHES = "SwitchName=a Nodes=n[0-1]\nSwitchName=b Nodes=n[2-3]\nSwitchName=top Switches=a,b\n"


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    return build_view(tmp_path_factory.mktemp("view"))


def write_four_hosts(folder, fabric=None):
    """Four ranks per host in order, two to a package, with the NIC on the second package."""
    if fabric:
        (folder / "fabric").write_text(fabric)
    node = node_of("pack:2 numa:1 core:2 pu:2", nics=[1])
    plan = plan_of(16, cluster_of(node, 4, fabric=read_fabric(folder / "fabric") if fabric else None))
    write_plan(plan, folder / "plan", launcher="slurm")
    return folder / "plan"


def parts(seen, level):
    return sorted({tuple(r for r, other in enumerate(seen) if other[level] == own[level]) for own in seen})


def blocks(size):
    return [tuple(range(first, first + size)) for first in range(0, 16, size)]


@pytest.mark.parametrize(("fabric", "location_size"), [(SWITCHES, 8), (TWO_LOCATIONS_LATENCIES, 8), (None, 16)])
def test_each_rank_learns_its_cpus_memory_nic_leaders_and_colors(view, tmp_path, fabric, location_size):
    plan = write_four_hosts(tmp_path, fabric)
    seen = views("".join(run([view, plan, rank]).stdout for rank in range(16)))
    for rank, own in enumerate(seen):
        core = rank % 4
        assert (own["size"], own["cpus"], own["cpu_count"]) == ("16", f"{2 * core},{2 * core + 1}", "2")
        assert (own["memory"], own["progress"], own["nics"]) == (str(core // 2), "", "mlx5_0:ib0:1")
        assert int(own["node_leader"]) == rank - core + 2
        assert int(own["site_leader"]) == rank - rank % location_size + 2
        assert own["no_level"] == "-1"
    assert [parts(seen, level) for level in ("site", "host", "package")] == [
        blocks(location_size),
        blocks(4),
        blocks(2),
    ]


def test_failures_come_back_as_the_documented_errno(view, tmp_path):
    plan = write_four_hosts(tmp_path)
    (tmp_path / "cut").write_bytes((plan / "ranks.bin").read_bytes()[:100])
    cases = [
        ([plan, 16], errno.ERANGE),
        ([plan, -1], errno.ERANGE),
        ([tmp_path / "absent", 0], errno.ENOENT),
        ([tmp_path / "cut", 0], errno.EBADMSG),
        ([], errno.ENOENT),
    ]
    for arguments, expected in cases:
        assert run([view, *arguments], status=1).stdout == f"errno={expected}\n"


@pytest.mark.parametrize(("near", "expected"), [((plans.B,), {"bound": str(plans.B)}), ((), {"errno": "61"})])
def test_a_launched_rank_binds_next_to_its_nic_or_hears_why_not(view, tmp_path, near, expected):
    node, allowed = read_node("local")
    node = dataclasses.replace(node, nics=(Nic("eth0", near, "ethernet", "eth0"),))
    layout = [(os.uname().nodename, tuple(sorted({plans.A, plans.B})))]
    write_plan(plans.plan_of(layout, (node, allowed), nics=("eth0",)), tmp_path / "plan", launcher="slurm")
    wrapper = [native_path("topomap-exec"), "--bind", "--launcher=torchrun", tmp_path / "plan/ranks.bin"]
    (seen,) = views(run([*wrapper, view], env={"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 1}).stdout)
    assert expected.items() <= seen.items()


def test_cxx_builds_against_a_package_that_was_moved_as_a_wheel_is(tmp_path):
    for part in ("lib", "include"):
        assert not any(path.is_symlink() for path in (NATIVE_DIR / part).rglob("*") if path.name == "libtopomap.so")
        shutil.copytree(NATIVE_DIR / part, tmp_path / "moved" / part)
    view = build_view(tmp_path, "c++", "-xc++", "-U_GNU_SOURCE", "-D_GNU_SOURCE=", package=tmp_path / "moved")
    assert str(tmp_path / "moved") in run(["ldd", view]).stdout
    assert views(run([view, write_four_hosts(tmp_path), 5]).stdout)[0]["cpus"] == "2,3"


@pytest.mark.parametrize("library", ["lib/libtopomap.so.1", "libtopomap_mpi.so", "libtopomap_match_guest.so"])
def test_a_guest_exports_only_its_own_names_and_needs_no_cxx_runtime(library):
    require("nm", "readelf")
    names = run(["nm", "--dynamic", "--defined-only", "--format=posix", native_path(library)]).stdout.splitlines()
    others = [name.split()[0] for name in names if not re.match(r"topomap_|P?MPI[XI]?_|OMPI_|ompi_", name)]
    # AddressSanitizer starts after a preloaded library only if that one tells it to.
    assert names and others == (["__asan_default_options"] if library == "libtopomap_mpi.so" else [])
    assert not re.search(r"libstdc\+\+|libgcc_s", run(["readelf", "--dynamic", native_path(library)]).stdout)
