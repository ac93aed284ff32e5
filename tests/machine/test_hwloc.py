"""hwloc's own tools are the oracle wherever they can read the file."""

import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commands import require, run

import topomap
from topomap.base.errors import Notice, TopomapError
from topomap.base.indexes import format_list
from topomap.machine.hwloc.library import synthetic_xml
from topomap.machine.hwloc.reader import local_xml, parse_node, read_node
from topomap.machine.hwloc.sysfs import with_live_facts
from topomap.model.devices import fastest_nics


@pytest.fixture
def machine(shared_data):
    return lambda name: read_node(shared_data / "machines" / f"{name}.xml")[0]


def hwloc_calc(source, *arguments):
    require("hwloc-calc")
    return run(["hwloc-calc", "-i", str(source), *arguments]).stdout.strip()


def test_every_recorded_machine_has_its_documented_counts(shared_data):
    table = re.findall(
        r"\| (\S+\.xml) \| v\d \| \d+/(\d+)/(\d+)/(\d+) ", (shared_data / "machines/README.md").read_text()
    )
    assert len(table) == len(list(shared_data.glob("machines/*.xml")))
    for name, *counts in table:
        node, _ = read_node(shared_data / "machines" / name)
        assert [len(node.memories), len(node.cores), len(node.cpus)] == list(map(int, counts)), name


@pytest.mark.parametrize("name", ["westmere-interleaved-pci", "coral-lassen", "knl-snc4-flat-hwloc1", "xeon-offlines"])
def test_cores_are_in_hwlocs_logical_order(shared_data, machine, name):
    cores = machine(name).cores
    for position in (0, 1, len(cores) // 2, len(cores) - 1):
        cpus = hwloc_calc(shared_data / "machines" / f"{name}.xml", "--po", "-I", "pu", f"core:{position}")
        assert cores[position].cpus == tuple(sorted(map(int, cpus.split(","))))


@pytest.mark.parametrize(
    ("synthetic", "partings"),
    [
        ("pack:2 numa:2 l3:2 core:2 pu:2", {1: "thread", 2: "core", 4: "l3", 8: "numa", 16: "package"}),
        ("pack:2 l3:2 numa:2 core:2 pu:2", {4: "numa", 8: "l3", 16: "package"}),
        ("numa:2 pack:2 l2:2 core:2 pu:1", {1: "core", 2: "l2", 4: "package", 8: "numa"}),
    ],
)
def test_packages_numa_nodes_and_caches_are_levels_in_whichever_order_they_nest(synthetic, partings):
    node, _ = read_node(synthetic)
    assert {cpu: node.parting(0, cpu) for cpu in partings} == partings


def test_hybrid_cores_are_kinds_and_a_one_percent_difference_is_not(machine):
    assert [core.kind for core in machine("raptorlake-hybrid").cores] == [0] * 6 + [1] * 8
    assert format_list(core.cpus[0] for core in machine("dgx-gb10-v3").cores if core.kind == 0) == "5-9,15-19"
    assert {core.kind for core in machine("gh200").cores} == {0}


@pytest.mark.parametrize(
    ("name", "kind", "indexes"),
    [("knl-snc4-flat-hwloc1", "hbm", "4-7"), ("heteromem-v3", "hbm", "4-7"), ("power9-gpu-numa", "gpu", "250-255")],
)
def test_special_memory_is_told_from_ordinary_memory(machine, name, kind, indexes):
    memories = machine(name).memories
    assert format_list(memory.os_index for memory in memories if memory.kind == kind) == indexes
    assert all(memory.near_cpus for memory in memories)


@pytest.mark.parametrize(
    ("name", "nics"),
    [
        ("turin-4gpu-nvml", {"mlx5_4": "ib1x", "mlx5_5": "ib0"}),
        ("prrte-test-topo", {"mlx5_ib0": "ib0"}),
        ("arm64-ulna-hwloc1", {"mlx5_0": "hsi0", "mlx5_3": "hsi1"}),
        ("eas-tioga", {f"hsi{n}": f"hsi{n}" for n in range(4)}),
        ("g4dnmetal", {"rdmap197s0": ""}),
        ("westmere-interleaved-pci", {"mlx4_0": "ib0"}),
        ("cxl-dax-v3", {"enp0s2": "enp0s2"}),
    ],
)
def test_the_nics_for_mpi_are_the_active_ones_of_the_fastest_fabric(machine, name, nics):
    assert {nic.name: nic.interface for nic in fastest_nics(machine(name), None)} == nics


def test_a_gpu_with_three_hwloc_entries_counts_once_and_a_display_chip_not_at_all(machine):
    assert [len(machine(name).gpus) for name in ("g4dnmetal", "dgx2", "eas-tioga", "sgi-24numa")] == [8, 16, 8, 0]


def with_device(synthetic, device):
    xml = synthetic_xml(synthetic)
    end = xml.rindex(b"</object>")
    return xml[:end] + device.encode() + xml[end:]


def test_a_partitioned_accelerator_has_several_gpus_behind_one_function():
    entries = "".join(
        f'<object type="OSDev" name="{n}{i}" osdev_type="5"/>' for n in ("rsmi", "opencl0d") for i in range(6)
    )
    function = f'<object type="PCIDev" pci_busid="0000:01:00.0" pci_type="1200 [1002:74a0]">{entries}</object>'
    node, _ = parse_node(with_device("core:4 pu:1", function), "test")
    assert [gpu.index for gpu in node.gpus] == list(range(6))


def test_a_nic_on_no_numa_node_has_an_unknown_place():
    node, _ = parse_node(with_device("numa:2 core:2 pu:1", '<object type="OSDev" name="eth0" osdev_type="2"/>'), "test")
    assert node.nics[0].near_cpus == ()


def test_a_gpu_on_a_numa_node_without_cpus_belongs_to_the_nearest_cpus():
    group = (
        '<object type="Group" cpuset="0x0" nodeset="0x4"><object type="NUMANode" os_index="2" cpuset="0x0"/>'
        '<object type="PCIDev" pci_busid="0000:01:00.0" pci_type="0302 [10de:2335]"/></object>'
    )
    table = '<distances2 type="NUMANode" indexing="os"><indexes>0 1 2</indexes><u64values>10 20 80 20 10 30 80 30 10'
    xml = with_device("numa:2 core:2 pu:1", group).replace(
        b"</topology>", f"{table}</u64values></distances2></topology>".encode()
    )
    assert parse_node(xml, "test")[0].gpus[0].near_cpus == (2, 3)


def test_numa_nodes_that_contradict_the_packages_load_with_a_warning():
    xml = synthetic_xml("pack:2 [numa] core:2 pu:1")
    for index, mask in enumerate((b"0x5", b"0xa")):
        xml = re.sub(rb'(NUMANode" os_index="%d" cpuset=")[^"]*' % index, rb"\g<1>" + mask, xml)
    with pytest.warns(Notice, match="contradicts the packages"):
        node, _ = parse_node(xml, "test")
    assert node.parting(0, 2) == "package"


def test_this_machine_is_narrowed_by_the_affinity_mask_without_renumbering():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(before)})
    try:
        node, allowed = read_node("local")
    finally:
        os.sched_setaffinity(0, before)
    assert (allowed.cpus or node.cpus) == (max(before),)
    assert set(allowed.cgroup_cpus or node.cpus) >= before


def test_hwloc_still_reads_the_xml_after_live_facts_are_added(tmp_path):
    (tmp_path / "node.xml").write_bytes(local_xml())
    assert int(hwloc_calc(tmp_path / "node.xml", "--disallowed", "-N", "pu", "all")) == len(read_node("local")[0].cpus)


def test_link_rates_states_and_soft_roce_come_from_sysfs(tmp_path):
    files = {
        "net/eth0": {"operstate": "up", "speed": "25000", "device": ""},
        "net/eth1": {"operstate": "down", "device": ""},
        "net/veth": {"operstate": "up", "speed": "10000"},
        "net/docker0": {"operstate": "up", "bridge": ""},
        "infiniband/rxe0": {"parent": "eth0"},
        "infiniband/rxe0/ports/1": {"state": "4: ACTIVE", "link_layer": "Ethernet", "rate": "25 Gb/sec (1X EDR)"},
    }
    for folder, contents in files.items():
        (tmp_path / folder).mkdir(parents=True)
        for name, text in contents.items():
            (tmp_path / folder / name).write_text(text + "\n")
    listed = "".join(f'<object type="OSDev" name="eth{n}" osdev_type="2"/>' for n in (0, 1))
    node, _ = parse_node(with_live_facts(with_device("core:2 pu:1", listed), tmp_path), "test")
    assert [(nic.name, nic.interface, nic.fabric, nic.rate_bytes_per_s, nic.active) for nic in node.nics] == [
        ("eth1", "eth1", "ethernet", 0, False),
        ("rxe0", "eth0", "roce", 25e9 / 8, True),
        ("veth", "veth", "ethernet", 0, True),
    ]


def test_the_kernel_tells_each_ports_protocol_and_rate_and_which_interfaces_have_addresses(tmp_path):
    files = {
        "net/eth0": {"operstate": "up", "device": ""},
        "net/eth1": {"operstate": "up", "device": ""},
        "infiniband/irdma0": {"node_type": "4: RNIC"},
        "infiniband/irdma0/ports/1": {"state": "4: ACTIVE", "link_layer": "Ethernet"},
        "infiniband/mlx4_0": {"node_type": "1: CA"},
        "infiniband/mlx4_0/ports/1": {"state": "4: ACTIVE", "link_layer": "Ethernet", "rate": "40 Gb/sec"},
        "infiniband/mlx4_0/ports/2": {"state": "4: ACTIVE", "link_layer": "InfiniBand", "rate": "56 Gb/sec"},
        "": {"route": "Iface\tDestination\neth1\t0000000A"},
    }
    for folder, contents in files.items():
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, text in contents.items():
            (tmp_path / folder / name).write_text(text + "\n")
    listed = "".join(f'<object type="OSDev" name="{name}" osdev_type="3"/>' for name in ("irdma0", "mlx4_0"))
    node, _ = parse_node(with_live_facts(with_device("core:2 pu:1", listed), tmp_path, tmp_path / "route"), "test")
    assert [(nic.name, nic.port, nic.fabric, nic.rate_bytes_per_s, nic.addressed) for nic in node.nics] == [
        ("eth0", 1, "ethernet", 0, False),
        ("eth1", 1, "ethernet", 0, True),
        ("irdma0", 1, "iwarp", 0, False),
        ("mlx4_0", 2, "infiniband", 7e9, False),
        ("mlx4_0:1", 1, "roce", 5e9, False),
    ]


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        (b'<topology version="2.0">\n<object type="Machine">', "line 2: this is not XML, or is cut short"),
        (b'<!DOCTYPE t [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><topology>&b;</topology>', "declares an XML entity"),
        (b"<topology>" + b"<object>" * 100_000, "nested more than"),
        (b'<topology version="4.0"><object/></topology>', "version '4'"),
        (b"<html><body/></html>", "not an hwloc topology"),
        (b'<topology><object type="Machine"><object type="PU"/></object></topology>', "lacks 'os_index'"),
        (b'<topology><object type="PU" os_index="4294967295"/></topology>', "outside 0 to"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_xml_is_refused_with_its_cause(xml, message):
    with pytest.raises(TopomapError, match=message):
        parse_node(xml, "node.xml")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("pack:9999 core:9999 pu:9", "more than 32,768 CPUs"),
        ("group:512 pack:2 core:64 pu:1", "--node-count"),
        ("sock:2 bogus:3", "does not understand"),
        ("a.xml", "no file"),
    ],
)
def test_a_bad_node_description_is_refused(source, message):
    with pytest.raises(TopomapError, match=message):
        read_node(source)


def test_threads_with_caches_of_their_own_still_share_a_core():
    node, _ = read_node("core:2 l1d:2 pu:1")
    assert [core.cpus for core in node.cores] == [(0, 1), (2, 3)]


@pytest.mark.parametrize(("encoding", "before"), [("utf-16", ""), ("utf-16-le", ""), ("utf-8-sig", "\r\n  ")])
def test_xml_that_an_editor_saved_again_is_the_same_node(tmp_path, encoding, before):
    (tmp_path / "node").write_text(before + synthetic_xml("pack:2 core:2 pu:1").decode(), encoding)
    assert topomap.load(tmp_path / "node").types == (read_node("pack:2 core:2 pu:1")[0],)


@given(st.lists(st.integers(1, 4), min_size=4, max_size=4))
def test_any_even_machine_has_the_shape_that_was_asked_of_hwloc(arities):
    packages, caches, cores, threads = arities
    node, _ = read_node(f"pack:{packages} l3:{caches} core:{cores} pu:{threads}")
    sizes = {
        level: [len(domain.cpus) for domain in node.domains if domain.level == level] for level in ("package", "l3")
    }
    assert sizes == {"package": [caches * cores * threads] * packages, "l3": [cores * threads] * packages * caches}
    assert [len(core.cpus) for core in node.cores] == [threads] * packages * caches * cores
