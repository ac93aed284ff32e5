"""RDMA connections on fabrics with rules. The library here is a mock: this path has never run on a real NIC."""

import ctypes
import dataclasses
import ipaddress
import os

import pytest
from support import commands
from support.planning import cluster_of, node_of, plan_of

from topomap.machine.fabric import Fabric, Links
from topomap.machine.profile import Speed
from topomap.probe import verbs
from topomap.probe.buffers import anonymous_buffer
from topomap.probe.native import Unmeasurable, Unreachable
from topomap.probe.network.rails import assumed_rates
from topomap.system.mpi import ucx
from topomap.system.nic import Nic

V1, V2 = "IB/RoCE v1", "RoCE v2"
LINK_LOCAL = [("fe80::1", V1), ("fe80::1", V2)]
TWO_NETWORKS = [*LINK_LOCAL, ("::ffff:10.1.0.5", V1), ("::ffff:10.1.0.5", V2), ("::ffff:10.2.0.5", V2)]
ROCE = {"roce": 1, "gids": TWO_NETWORKS}
RULES = {
    **dict.fromkeys(("roce", "grh_required", "global_only", "relaxed_only", "strict_only", "no_queue_pairs"), 0),
    "dead_gid": -1,
    "gid": 0,
    "partition": 0x7FFF,
    "sl": -1,
    "traffic_class": -1,
    "largest_mtu": 5,
}


class Rules(ctypes.Structure):
    _fields_ = (*((name, ctypes.c_int) for name in RULES), ("pkeys", ctypes.c_int * 8), ("gids", ctypes.c_ubyte * 128))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """The probe's dlopen finds the first library of this soname, so the real one must not be in the process."""
    path, source = tmp_path_factory.mktemp("verbs") / "libibverbs.so.1", commands.ROOT / "tests/programs/mock_verbs.c"
    commands.run(["cc", "-O1", "-shared", "-fPIC", "-Wl,-soname,libibverbs.so.1,-Bsymbolic", source, "-o", path])
    mock = ctypes.CDLL(str(path))
    assert hasattr(ctypes.CDLL("libibverbs.so.1"), "mock_fabric")
    return mock


@pytest.fixture
def transfer(library, tmp_path, monkeypatch):
    """Moves bytes through mock0 on a fabric with these rules. Whatever happens, all is given back."""
    for name in [name for name in os.environ if name.startswith("UCX_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(ucx, "_SYSTEM_FOLDER", "")
    monkeypatch.setattr(verbs, "_DEVICES", tmp_path)

    def run(gids=LINK_LOCAL[:1], pkeys=(0xFFFF,), files=(), **given):
        for name in [name for name in given if name.startswith("UCX_")]:
            monkeypatch.setenv(name, given.pop(name))
        table = b"".join(ipaddress.IPv6Address(gid).packed for gid, _ in gids)
        fabric = Rules(**RULES | given, pkeys=tuple(pkeys), gids=tuple(table))
        ctypes.pointer(Rules.in_dll(library, "mock_fabric"))[0] = fabric
        files = {"mock0/ports/1/link_layer": "Ethernet" if fabric.roce else "InfiniBand", **dict(files)}
        for index, (gid, kind) in enumerate(gids):
            files |= {f"mock0/ports/1/gids/{index}": gid, f"mock0/ports/1/gid_attrs/types/{index}": kind}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        with anonymous_buffer(4096, huge=False) as near, anonymous_buffer(4096, huge=False) as far:
            ctypes.memmove(near.data, b"hello", 5)
            with verbs.loopback(Nic("mock0", (), "infiniband", "ib0"), near, far) as opened:
                opened.transfer("send", 5)
            return ctypes.string_at(far.data, 5)

    yield run
    assert ctypes.c_int.in_dll(library, "mock_resources_held").value == 0


CONNECTING = {
    "plain InfiniBand": {},
    "a virtual port": {"grh_required": 1},
    "a routed subnet": {"gids": [("2001:db8::1", V1)], "global_only": 1},
    "global routing on request": {"global_only": 1, "UCX_IB_IS_GLOBAL": "y"},
    "limited membership first": {"pkeys": (0x7FFF, 0, 0x8005, 0x8006), "partition": 5},
    "a chosen partition": {"pkeys": (0xFFFF, 0x0006, 0x8006), "partition": 6, "UCX_IB_PKEY": "0x6"},
    "a chosen service level": {"sl": 3, "UCX_IB_SL": "1", "UCX_RC_SL": "3"},
    "a chosen MTU": {"largest_mtu": 3, "UCX_IB_PATH_MTU": "1024"},
    "only relaxed ordering": {"relaxed_only": 1},
    "no relaxed ordering": {"strict_only": 1},
    "RoCE v2 and IPv4 first": {**ROCE, "gid": 3, "traffic_class": 106},
    "IPv6 before link-local": {"roce": 1, "gids": [*LINK_LOCAL, ("fd00::5", V1), ("fd00::5", V2)], "gid": 3},
    "RoCE v2 before IPv4": {"roce": 1, "gids": TWO_NETWORKS[:3], "gid": 1},
    "an empty entry": {"roce": 1, "gids": [("fe80::", V2), *LINK_LOCAL], "gid": 2},
    "a GID that does not work": {**ROCE, "dead_gid": 3, "gid": 4},
    "a chosen GID": {**ROCE, "gid": 2, "traffic_class": 0, "UCX_IB_GID_INDEX": "2"},
    "a GID chosen in a file": {
        **ROCE,
        "gid": 4,
        "files": {"ucx.conf": "UCX_IB_GID_INDEX = 4\n[a]\nUCX_IB_GID_INDEX=1"},
    },
    "a chosen subnet": {**ROCE, "gid": 4, "UCX_IB_ROCE_SUBNETS": "10.2.0.0/16"},
    "an excluded subnet": {**ROCE, "gid": 4, "UCX_IB_ROCE_SUBNETS": "^10.1.0.0/16"},
    "a chosen class": {**ROCE, "gid": 3, "traffic_class": 96, "UCX_IB_TRAFFIC_CLASS": "96"},
    "the port's class": {
        **ROCE,
        "gid": 3,
        "traffic_class": 41,
        "files": {"mock0/tc/1/traffic_class": "Global tclass=41"},
    },
}


@pytest.mark.parametrize("fabric", CONNECTING.values(), ids=CONNECTING)
def test_the_probe_connects_as_ucx_would(fabric, transfer):
    assert transfer(**fabric) == b"hello"


@pytest.mark.parametrize(
    ("fabric", "kind", "reason"),
    [
        ({"pkeys": (0x7FFF,)}, Unreachable, "does not answer"),
        ({"no_queue_pairs": 1}, Unmeasurable, "ibv_create_qp"),
        ({"UCX_IB_PKEY": "0x9"}, Unmeasurable, "not in the partition"),
        ({**ROCE, "UCX_IB_GID_INDEX": "7"}, Unmeasurable, "no usable GID at index 7"),
        ({"UCX_IB_GID_INDEX": "three"}, Unmeasurable, "UCX_IB_GID_INDEX is 'three'"),
        ({**ROCE, "UCX_IB_ROCE_SUBNETS": "10.9.0.0/16"}, Unmeasurable, "no address"),
        ({"relaxed_only": 1, "UCX_IB_PCI_RELAXED_ORDERING": "no"}, Unmeasurable, "ibv_reg_mr"),
    ],
)
def test_only_a_transfer_that_is_never_answered_shows_a_nic_to_be_unreachable(fabric, kind, reason, transfer):
    with pytest.raises(Unmeasurable, match=reason) as raised:
        transfer(**fabric)
    assert raised.type is kind


@pytest.mark.parametrize(("unmeasured", "used"), [(["mlx5_1"], {"mlx5_0", "mlx5_1"}), ([], {"mlx5_0"})])
def test_a_nic_that_only_the_probe_failed_on_stays_in_plans(unmeasured, used):
    """Its slow IP interface was measured, and its twin reaches only half of the rate that both declare."""
    node = node_of("numa:2 core:2 pu:1", nics=[0, 1])
    node = dataclasses.replace(node, nics=tuple(dataclasses.replace(nic, rate_bytes_per_s=25e9) for nic in node.nics))
    rails = {"mlx5_0": Speed(1500, 12e9), "ib0": Speed(20_000, 1e9), "ib1": Speed(20_000, 1e9)}
    links = Links([0, 1], [2, 2], [12e9] * 2, [750] * 2)
    assumed = assumed_rates(node, unmeasured, rails)
    assert assumed == dict.fromkeys(unmeasured, 12e9)
    fabric = Fabric(("n0", "n1"), ("switch0",), links, rails=rails, measured=True, assumed_bytes_per_s=assumed)
    plan = plan_of(8, cluster_of(node, 2, fabric=fabric))
    assert {binding.nics[0] for binding in plan.bindings} == used
