"""The `io` probe. The CUDA driver here is a mock: that path has never run on a real GPU."""

import ctypes
import dataclasses
import json
import socket
import subprocess

import pytest
from support import beds, commands
from support.planning import node_of
from support.probes import reshape

from topomap.machine.hwloc.reader import LOCAL, xml_of
from topomap.machine.node import Gpu
from topomap.machine.probe_folder import read_probes
from topomap.machine.probed import NodeProbe
from topomap.probe import devices, verbs
from topomap.probe.channel import opened
from topomap.probe.context import ProbeContext, ProbeOptions
from topomap.probe.log import Log
from topomap.system.nic import Nic

PROGRAMS = commands.ROOT / "tests/programs"


def measure_io(context):
    log = Log("io")
    probe = devices.DeviceMeter(context, log).measure(NodeProbe("here", context.node))
    return probe.node.profile.devices, log.finish("").notes


def this_node_with(*, nics=(), gpus=()):
    context = ProbeContext.of(xml_of(LOCAL), LOCAL, ProbeOptions())
    return dataclasses.replace(context, node=dataclasses.replace(context.node, nics=nics, gpus=gpus))


def with_gpu(pci="0000:17:00.0", vendor="nvidia"):
    return this_node_with(gpus=(Gpu("gpu0", this_node_with().node.cpus, vendor, 0, pci),))


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """Once it is loaded, the probe's own dlopen finds it by its soname."""
    library = tmp_path_factory.mktemp("cuda") / "libcuda.so.1"
    commands.run(["cc", "-O1", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", PROGRAMS / "mock_cuda.c", "-o", library])
    return ctypes.CDLL(str(library))


@pytest.fixture
def mock(driver):
    """The mock's variables. Whatever happens, the probe must give back all the memory that it took."""
    names = ("corrupts", "is_full", "resources_held")
    variables = {name: ctypes.c_int.in_dll(driver, f"mock_{name}") for name in names}
    yield variables
    variables["corrupts"].value = variables["is_full"].value = 0
    assert variables["resources_held"].value == 0


def test_each_direction_of_a_gpu_has_its_own_rate(mock):
    (path, *_), _ = measure_io(with_gpu())
    assert not path.inferred
    # The mock's link allows 0.5 GB/s to the device and 2 GB/s back; a busy machine can only slow it.
    assert path.send_bytes_per_s < 0.55e9 < path.receive_bytes_per_s < 2.2e9


@pytest.mark.parametrize(
    ("fault", "gpu", "reason"),
    [
        ("corrupts", {}, "differs from what was sent"),
        ("is_full", {}, "cuMemAlloc_v2: out of memory"),
        (None, {"pci": "0000:99:00.0"}, "invalid device ordinal"),
        (None, {"vendor": "amd"}, "only NVIDIA GPUs"),
    ],
)
def test_a_gpu_that_cannot_be_measured_is_inferred_with_the_reason(fault, gpu, reason, mock):
    if fault:
        mock[fault].value = 1
    paths, notes = measure_io(with_gpu(**gpu))
    assert {path.inferred for path in paths} == {True}
    assert any("gpu0 is inferred" in note and reason in note for note in notes)


def test_a_gpu_that_fails_does_not_stop_the_next(mock):
    context = with_gpu()
    (good,) = context.node.gpus
    gpus = (dataclasses.replace(good, pci="0000:99:00.0"), dataclasses.replace(good, name="gpu1"))
    paths, _ = measure_io(this_node_with(gpus=gpus))
    assert {(path.device, path.inferred) for path in paths} == {("gpu0", True), ("gpu1", False)}


@pytest.mark.parametrize(("fabric", "inferred"), [("infiniband", False), ("omnipath", True)])
def test_a_loopback_that_the_driver_makes_itself_is_no_measurement_of_the_nic(fabric, inferred, mock, monkeypatch):
    monkeypatch.setattr(verbs, "loopback", lambda nic, buffer, _: opened("cuda", b"0000:17:00.0", ctypes.byref(buffer)))
    context = this_node_with(nics=(Nic("card0", this_node_with().node.cpus, fabric, "ib0"),))
    paths, _ = measure_io(dataclasses.replace(context, options=ProbeOptions(quick=True)))
    assert {path.inferred for path in paths} == {inferred}


def test_an_inferred_nic_is_best_from_its_own_node_and_one_of_unknown_place_is_left_out():
    node = node_of("numa:2 core:2 pu:1")
    nics = (Nic("eth0", (2, 3), interface="eth0", rate_bytes_per_s=4e9), Nic("eth1", (), interface="eth1"))
    context = ProbeContext.of(xml_of("numa:2 core:2 pu:1"), "", ProbeOptions())
    paths, notes = measure_io(dataclasses.replace(context, node=dataclasses.replace(node, nics=nics)))
    assert [(p.device, p.memory_node, p.send_bytes_per_s, p.inferred) for p in paths] == [
        ("eth0", 0, 3e9, True),
        ("eth0", 1, 4e9, True),
    ]
    assert "eth1 is left out" in notes[1]


def test_the_declared_verbs_interface_is_that_of_the_real_header():
    commands.run(["c++", "-std=c++17", "-fsyntax-only", "-I", commands.ROOT / "native", PROGRAMS / "verbs_layout.cpp"])


@pytest.fixture(scope="module")
def served_bed():
    """n1 serves. n0's NIC is shaped to 80 Mbit/s outwards and, by n1's NIC, to 40 inwards."""
    with beds.cluster(HOSTS=2, NIC_RATE="80mbit", BURST="16kb") as bed:
        reshape(bed, "n1", "40mbit")
        serving = [commands.ROOT / "tests/beds/netns-cluster.sh", "exec", "n1", *commands.TOPOMAP, "probe", "--serve"]
        with subprocess.Popen(["env", f"BED={bed.name}", *serving, "n1:7400"], stderr=subprocess.PIPE) as server:
            try:
                assert b"serving" in server.stderr.readline()
                yield bed
            finally:
                server.kill()


def test_an_ethernet_nic_is_measured_in_each_direction_through_a_peer(served_bed, tmp_path):
    served_bed.topomap("probe", "io", "--peer", "n1:7400", "-o", tmp_path)
    path = read_probes(tmp_path).nodes[0].node.profile.devices[0]
    assert (path.device, path.inferred) == ("eth0", False)
    assert (path.send_bytes_per_s, path.receive_bytes_per_s) == pytest.approx((10e6, 5e6), rel=0.15)
    assert "SendBandwidth:eth0" in commands.run(["lstopo-no-graphics", "-i", tmp_path / "n0.xml", "--memattrs"]).stdout


def test_a_peer_on_the_same_host_measures_no_nic(served_bed, tmp_path):
    result = served_bed.topomap("probe", "io", "--peer", "n1:7400", "-o", tmp_path, "--json", host="n1")
    assert "passes through none of this host's NICs" in result.stderr
    assert all(path["inferred"] for path in json.loads(result.stdout)["node"]["profile"]["devices"])


def test_a_peer_that_is_not_serving_is_an_error(topomap_cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        result = topomap_cli("probe", "io", "--peer", address, "-o", "probes", status=2)
    assert f"topomap probe --serve {address}" in result.stderr
