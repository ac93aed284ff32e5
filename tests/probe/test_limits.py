"""Limits that a system sets to the probes: on their memory, and by the age of its hwloc."""

import os
import resource

import pytest
from support import commands

from topomap.machine.hwloc import library
from topomap.machine.hwloc.reader import LOCAL, read_node
from topomap.machine.probe_folder import read_probes
from topomap.probe.buffers import room_bytes

V1_USAGE = {"sys/fs/cgroup/memory/job/memory.usage_in_bytes": 400, "proc/self/cgroup": "4:cpu,memory:/job"}
LIMITS = {
    "memory.high of a parent": {
        "proc/self/cgroup": "0::/job/step",
        "sys/fs/cgroup/job/step/memory.high": "max",
        "sys/fs/cgroup/job/memory.max": 5000,
        "sys/fs/cgroup/job/memory.high": 900,
        "sys/fs/cgroup/job/memory.current": 400,
    },
    "soft limit": {**V1_USAGE, "sys/fs/cgroup/memory/job/memory.soft_limit_in_bytes": 900},
    "memory and swap": {
        **V1_USAGE,
        "sys/fs/cgroup/memory/job/memory.memsw.limit_in_bytes": 1200,
        "sys/fs/cgroup/memory/job/memory.memsw.usage_in_bytes": 700,
    },
    "hidden parent": {**V1_USAGE, "sys/fs/cgroup/memory/job/memory.stat": "cache 1\nhierarchical_memory_limit 900"},
    "part of a hierarchy, mounted elsewhere": {
        "proc/self/cgroup": "4:memory:/pod/job",
        "proc/self/mountinfo": "30 20 0:9 /pod /cgroup/mem rw shared:4 - cgroup cgroup rw,memory",
        "cgroup/mem/job/memory.limit_in_bytes": 900,
        "cgroup/mem/job/memory.usage_in_bytes": 400,
    },
    "ulimit -v": {"proc/self/limits": "Max address space   1524   unlimited", "proc/self/status": "VmSize:\t 1 kB"},
    "ulimit -m": {"proc/self/limits": "Max resident set   1524   9999", "proc/self/status": "VmRSS:\t 1 kB"},
}


@pytest.mark.parametrize("files", LIMITS.values(), ids=LIMITS)
def test_every_limit_on_memory_counts(files, tmp_path):
    for name, value in {**files, "proc/meminfo": "MemFree:  8 kB"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert room_bytes(0, tmp_path) == 500


def test_a_probe_under_a_real_rlimit_takes_smaller_buffers_and_says_so(tmp_path):
    script = f"""
import re, resource, sys
import topomap.probe.node, topomap.report.probe_summary
from topomap.cli.main import main
used = int(re.search(r"VmData:\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit({resource.RLIMIT_DATA}, (used + (72 << 20), -1))
sys.argv[1:] = ["probe", "memory", "--quick", "-o", "probes"]
main()
"""
    commands.run([commands.TOPOMAP[0], "-c", script], cwd=tmp_path)
    probe = read_probes(tmp_path / "probes").nodes[0]
    assert probe.node.profile.memory
    assert any("memory is short" in note for note in probe.parts["memory"].notes)


@pytest.mark.parametrize("own", [None, "-x86"])
def test_an_hwloc_without_the_call_that_excludes_plugins_is_told_by_its_variable(own, monkeypatch):
    expected, real, asked = read_node(LOCAL)[0].cores, library.load_library(library.HWLOC), {}

    class FirstRelease:
        def __getattr__(self, name):
            if name == "hwloc_topology_set_components":
                raise AttributeError(name)
            asked[name] = os.environ.get("HWLOC_COMPONENTS")
            return getattr(real, name)

    monkeypatch.setattr(library, "load_library", lambda _: FirstRelease())
    if own:
        monkeypatch.setenv("HWLOC_COMPONENTS", own)
    assert read_node(LOCAL)[0].cores == expected
    assert {"-cuda", "-gl", own or "-nvml"} <= set(asked["hwloc_topology_load"].split(","))
    assert os.environ.get("HWLOC_COMPONENTS") == own
