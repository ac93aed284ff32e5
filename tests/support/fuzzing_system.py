"""Fuzz targets for what comes from the system and the command line. None of them starts a program."""

import contextlib
import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from unittest import mock

from topomap.base.indexes import format_list, parse_list
from topomap.launch.compare import own_baseline
from topomap.launch.context import LaunchContext
from topomap.launch.discover import _read_answers
from topomap.launch.options import LaunchOptions, read_manifest
from topomap.launch.settings_file import format_settings, with_settings
from topomap.machine.hwloc.library import is_synthetic
from topomap.machine.hwloc.reader import parse_node
from topomap.machine.hwloc.sysfs import with_live_facts
from topomap.machine.load import parse_tree
from topomap.probe.buffers import room_bytes
from topomap.system.launchers.detect import assumed_launcher
from topomap.system.mpi.detection import identify
from topomap.system.schedulers.current import current_allocation, expand_job_id
from topomap.text import numbers
from topomap.text.numbers import marks_that_fit, parse_number

_SCHEDULERS_VARIABLES = """SLURM_JOB_NODELIST SLURM_NTASKS SLURM_TASKS_PER_NODE SLURM_NTASKS_PER_NODE
SLURM_CPUS_PER_TASK SLURM_GPUS_PER_TASK SLURM_JOB_ID LSB_MCPU_HOSTS"""
_NIC_FILES = """net/eth0/operstate net/eth0/speed net/eth0/carrier net/eth0/device infiniband/rxe0/parent
infiniband/rxe0/ports/1/state infiniband/rxe0/ports/1/link_layer infiniband/rxe0/ports/1/rate"""
_MEMORY_FILES = "proc/meminfo sys/fs/cgroup/memory.max sys/fs/cgroup/memory.current sys/fs/cgroup/memory.stat"
_NODE = b"""<topology version="2.0"><object type="Machine" cpuset="0x1"><object type="PU" os_index="0"/>
<object type="OSDev" name="eth0" osdev_type="2"/></object></topology>"""


def _text(data: bytes) -> str:
    """As Python gives an argument or a variable, which may hold any byte but zero."""
    return os.fsdecode(data.replace(b"\0", b""))


def _fields(names: str, data: bytes) -> dict[str, bytes]:
    """One input stands for several values, with a bar between them."""
    return dict(zip(names.split(), data.split(b"|"), strict=False))


@contextlib.contextmanager
def _folder_of(files: Mapping[str, bytes]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        yield Path(folder)


def allocation(data: bytes) -> None:
    """What follows the variables is PBS's file of nodes."""
    fields = _fields(_SCHEDULERS_VARIABLES + " nodes", data)
    with _folder_of({"nodes": fields.pop("nodes", b"")}) as folder:
        variables = {name: _text(value) for name, value in fields.items()} | {"PBS_NODEFILE": str(folder / "nodes")}
        with mock.patch.object(os, "environ", variables):
            found, output = current_allocation(), expand_job_id("out-%j")
    assert len(output.parts) == 1
    if found:
        assert found.hosts
        assert found.capacity is None or (len(found.capacity), sum(found.capacity)) == (len(found.hosts), found.ranks)


def cpu_list(data: bytes) -> None:
    indexes = parse_list(_text(data))
    assert parse_list(format_list(indexes)) == indexes


def quantity(data: bytes) -> None:
    text = _text(data)
    for read in (numbers.size_in_bytes, numbers.rate_in_bytes_per_s, numbers.time_in_ns):
        assert (scale := read(text)) is None or scale > 0
    digits = numbers.without_units(text).strip()
    for mark in marks_that_fit(digits):
        try:
            assert math.isfinite(parse_number(digits, mark))
        except ValueError as error:
            assert "does not fit in 64 bits" in str(error)


def options(data: bytes) -> None:
    first, _, second = _text(data).partition("|")
    is_synthetic(first)
    assert own_baseline(first, ["./app"]).argv
    tree = parse_tree(first, second or None)
    assert len(tree.arities) == len(tree.costs) and all(map(math.isfinite, tree.costs))


def program_output(data: bytes) -> None:
    """An MPI library's banner, and the answers of the tasks that describe hosts."""
    identify(data.decode(errors="replace"))
    _read_answers(data.decode(errors="replace"))


def nics(data: bytes) -> None:
    with _folder_of(_fields(_NIC_FILES, data)) as classes:
        node, _ = parse_node(with_live_facts(_NODE, classes), "input")
    assert all(0 <= nic.rate_bytes_per_s < math.inf for nic in node.nics)


def free_memory(data: bytes) -> None:
    with _folder_of({"proc/self/cgroup": b"0::/job\n", **_fields(_MEMORY_FILES, data)}) as root:
        assert room_bytes(0, root) >= 0


def launch_record(data: bytes) -> None:
    with _folder_of({"launch.json": data}) as folder:
        assert read_manifest(folder) is not None


def read_settings(data: bytes) -> dict[str, str]:
    with _folder_of({"settings": data}) as folder:
        request = LaunchContext(assumed_launcher("openmpi4"), None, LaunchOptions(mpi="openmpi4"))
        return {entry.name: entry.value for entry in with_settings(request, folder / "settings").options.variables}


def settings(data: bytes) -> None:
    read = read_settings(data)
    assert read_settings(format_settings("openmpi4", {"again": read}).encode()) == read
