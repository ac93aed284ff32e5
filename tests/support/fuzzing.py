"""Each parser as a function of bytes, with samples to start from. Any exception but TopomapError is a finding."""

import dataclasses
import gzip
import io
import itertools
import json
import tempfile
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from support import fuzzing_system as system
from support.released import FROZEN
from topomap.base.errors import Notice, TopomapError
from topomap.base.input_file import InputFile
from topomap.launch.job import Job
from topomap.launch.options import LaunchOptions
from topomap.launch.rank_table import rank_table
from topomap.loading import load
from topomap.machine.distances import read_distances
from topomap.machine.fabrics.formats import is_fabric, read_fabric
from topomap.machine.hosts import read_hosts
from topomap.machine.hwloc.reader import parse_node
from topomap.place.plan import read_plan
from topomap.report.describe import as_csv, summarise
from topomap.system.hostlist import compress_hostlist, expand_hostlist
from topomap.text.table import TextTable
from topomap.trace.readers.formats import is_traffic, read_traffic
from topomap.trace.recording import layout
from topomap.trace.recording.folder import read_folder
from topomap.trace.traffic import Traffic

SAMPLES = Path(__file__).parent.parent / "fuzz" / "samples"
_MOST_RANKS_SHOWN = 1000


def _in_memory(data: bytes) -> InputFile:
    return InputFile("/nonexistent/input", data)


def _traffic(data: bytes) -> None:
    is_traffic(_in_memory(data))
    read_traffic(_in_memory(data))


def _fabric(data: bytes) -> None:
    is_fabric(_in_memory(data))
    read_fabric(_in_memory(data))


def _distances(data: bytes) -> None:
    matrix = read_distances(_in_memory(data)).matrix
    assert matrix.shape == (len(matrix), len(matrix))
    assert np.isfinite(matrix).all() and (matrix >= 0).all()


def _hostlist(data: bytes) -> None:
    names = expand_hostlist(data.decode(errors="replace"), limit=1000)
    assert expand_hostlist(compress_hostlist(names)) == names


def _both_paths(data: bytes) -> None:
    """A closing comment sends a table down the tolerant path, which must agree with the fast one."""
    results = []
    for ending in (b"", b"\n# end\n"):
        table = TextTable(_in_memory(data + ending))
        first = table.head[0]
        try:
            numbers = table.numbers(first.line, len(first.cells), range(len(first.cells) // 3, len(first.cells)))
            results.append([column.tolist() for column in dataclasses.astuple(numbers)])
        except TopomapError:
            results.append(None)
    assert results[0] == results[1] or b"\0" in data or not data.isascii()


def _stored(value: Traffic) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        value.save(path := Path(folder, "value"))
        return path.read_bytes()


def _members(archive: bytes) -> bytes:
    """A zip file's members end to end, where a fuzzer can change them without breaking a checksum."""
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        return b"<<>>".join(part for name in opened.namelist() for part in (name.encode(), opened.read(name)))


def _zipped(data: bytes) -> InputFile:
    parts = data.split(b"<<>>")
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        for name, member in dict(zip(parts[::2], parts[1::2], strict=False)).items():
            if name.isascii() and name.decode().isprintable() and name:
                archive.writestr(name.decode(), member)
    return _in_memory(out.getvalue())


def _shown(file: InputFile) -> None:
    """Whatever opens must also be fit to show."""
    value = load(file)
    if not isinstance(value, Traffic) or value.ranks <= _MOST_RANKS_SHOWN:
        summarise(value)
        next(itertools.islice(as_csv(value), 1, None), None)


def _plan(data: bytes) -> None:
    plan = read_plan(_zipped(data))
    if not plan.cluster.abstract:
        rank_table(Job(plan), LaunchOptions())
    _shown(_zipped(data))


def _frozen_members(*names: str) -> Callable[[], list[bytes]]:
    return lambda: [_members((FROZEN / name).read_bytes()) for name in names]


def _binary_samples() -> list[bytes]:
    matrix, index = np.array([[0, 5], [7, 0]]), np.array([0, 1])
    np.save(npy := io.BytesIO(), matrix)
    np.savez(columns := io.BytesIO(), src=index, dst=1 - index, bytes=index + 0.5)
    np.savez(csr := io.BytesIO(), format=b"csr", shape=[2, 2], indptr=[0, 1, 2], indices=1 - index, data=[5, 7])
    stored = _stored(read_traffic(_in_memory(_samples("openmpi")()[0])))
    return [npy.getvalue(), gzip.compress(b"0,1,5\n", mtime=0), columns.getvalue(), csr.getvalue(), stored]


def _node_file(data: bytes) -> None:
    """Merging removes the node files, so what is read from them must come back from the merged file."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nodes").mkdir()
        Path(folder, "nodes/a.node").write_bytes(data)
        traffic = read_folder(Path(folder))
    try:
        assert read_traffic(_in_memory(_stored(traffic))) == traffic
    except TopomapError as error:
        raise AssertionError("the merged file is refused") from error


def _node_samples() -> list[bytes]:
    """One host's file, and the same job as if all its ranks were on one host."""
    first, second = (path.read_bytes() for path in sorted(SAMPLES.parent.parent.glob("frozen/trace-1/nodes/*")))
    start, end = layout.NODE_HEADER.itemsize, layout.NODE_HEADER.itemsize + 2 * layout.PROCESS_HEADER.itemsize
    header = np.array((layout.MAGIC, layout.VERSION, 4, 1), layout.NODE_HEADER).tobytes()
    return [first, header + first[start:end] + second[start:end] + first[end:] + second[end:]]


def _samples(name: str) -> Callable[[], list[bytes]]:
    return lambda: [text.encode() for text in json.loads((SAMPLES / f"{name}.json").read_text())]


def _system_samples(name: str) -> Callable[[], list[bytes]]:
    return lambda: [text.encode() for text in json.loads((SAMPLES / "system.json").read_text())[name]]


class Target(NamedTuple):
    parse: Callable[[bytes], object]
    samples: Callable[[], list[bytes]]

    def run(self, data: bytes) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            warnings.simplefilter("ignore", Notice)
            try:
                self.parse(data)
            except TopomapError as error:
                assert error.hint, "every refusal gives a remedy"


TARGETS = {
    "tables": Target(_traffic, _samples("tables")),
    "graphs": Target(_traffic, _samples("graphs")),
    "openmpi": Target(_traffic, _samples("openmpi")),
    "both-paths": Target(_both_paths, _samples("tables")),
    "distances": Target(_distances, _samples("tables")),
    "binary": Target(_traffic, _binary_samples),
    "zip-members": Target(
        lambda data: read_traffic(_zipped(data)), lambda: [_members(archive) for archive in _binary_samples()[2:]]
    ),
    "node-files": Target(_node_file, _node_samples),
    "hostlist": Target(_hostlist, _samples("hosts")),
    "hosts": Target(lambda data: read_hosts(_in_memory(data)), _samples("hosts")),
    "hwloc": Target(lambda data: parse_node(data, "input"), _samples("hwloc")),
    "stored-traffic": Target(lambda data: _shown(_zipped(data)), _frozen_members("traffic-1.npz")),
    "stored-cluster": Target(lambda data: _shown(_zipped(data)), _frozen_members("cluster-1.npz")),
    "stored-plan": Target(_plan, _frozen_members("plan-1/plan.npz")),
    "stored-probes": Target(lambda data: _shown(_zipped(data)), _frozen_members("node-v1.probe", "network-v1.fabric")),
    "launch-record": Target(system.launch_record, lambda: [(FROZEN / "plan-1/launch.json").read_bytes()]),
    "settings": Target(system.settings, _system_samples("settings")),
    "allocation": Target(system.allocation, _system_samples("allocation")),
    "cpu-list": Target(system.cpu_list, _system_samples("cpu-list")),
    "quantity": Target(system.quantity, _system_samples("quantity")),
    "options": Target(system.options, _system_samples("options")),
    "program-output": Target(system.program_output, _system_samples("program-output")),
    "nics": Target(system.nics, _system_samples("nics")),
    "free-memory": Target(system.free_memory, _system_samples("free-memory")),
    "fabrics": Target(_fabric, _samples("fabrics")),
}
