"""Small files that ask for vast memory, each read by a process that cannot have it."""

import gzip
import io
import json
import os
import resource
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
from support.commands import ROOT, TOPOMAP, run

MEMORY_CAP_BYTES = 800 << 20
CPU_CAP_S = 20
READERS = {
    "traffic": "from topomap.trace.readers.formats import read_traffic as read",
    "hosts": "from topomap.machine.hosts import read_hosts as read",
    "fabric": "from topomap.machine.fabrics.formats import read_fabric as read",
    "distances": "from topomap.machine.distances import read_distances as read",
    "anything": "from topomap import load as read",
}


def run_capped(reader, code, path):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_CAP_S, CPU_CAP_S))

    command = [sys.executable, "-c", f"import sys; {READERS[reader]}; {code}", path]
    variables = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(command, cwd=ROOT, env=variables, preexec_fn=cap, capture_output=True, text=True)


def vast_npy():
    header = {"descr": "<i8", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(out := io.BytesIO(), header)
    return out.getvalue()


def zip_bomb():
    with (
        zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("a.npy", "w") as member,
    ):
        for _ in range(300):
            member.write(bytes(1 << 20))
    return out.getvalue()


def zip_that_understates_its_size():
    """Built from one repeated block, because packing a gigabyte takes seconds."""
    packer = zlib.compressobj(wbits=-15)
    block = packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr("a.npy", block * 1000)
        member = archive.getinfo("a.npy")
        member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, 100
    return out.getvalue()


def one_array_named_many_times():
    np.save(array := io.BytesIO(), np.zeros(1 << 20, np.int32))
    value = {"ranks": 1, "groups": [{"members": "0.npy"}] * 1000}
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("0.npy", array.getvalue())
        archive.writestr("topomap.json", json.dumps({"format": "traffic", "version": 1, "value": value}))
    return out.getvalue()


def deep_manifest():
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr("topomap.json", '{"format": "traffic", "version": 1, "value": ' + "[" * 100_000)
    return out.getvalue()


BOMBS = {
    "rank 10^12": ("traffic", lambda: "0,1000000000000,5\n", "past the limit of 16,777,216 ranks"),
    "gzip": ("traffic", lambda: gzip.compress(b"0,1,1\n" * (1 << 20)) * 2000, "unpacks to more than"),
    "zip": ("traffic", zip_bomb, "would unpack to"),
    "understated zip": ("traffic", zip_that_understates_its_size, "cut short, damaged"),
    "repeated array": ("traffic", one_array_named_many_times, "cut short or damaged"),
    "JSON nesting": ("anything", deep_manifest, "this zip file holds no NumPy array"),
    "XML elements": (
        "anything",
        lambda: gzip.compress(b"<topology>" + b"<a b=''/>" * 7_000_000, 1),
        "too many for one",
    ),
    "XML defaults": (
        "anything",
        lambda: f"<!DOCTYPE topology [<!ATTLIST a b CDATA '{'x' * 10**6}'>]><topology>{'<a/>' * 1000}</topology>",
        "not an hwloc topology",
    ),
    "npy header": ("distances", vast_npy, "than its header says"),
    "METIS header": ("traffic", lambda: "1000000000000 1\n2\n1\n", "ranks is outside"),
    "Scotch header": ("traffic", lambda: "0\n16000000 999999999999\n0 000\n", "the header promises"),
    "Matrix Market": ("traffic", lambda: "%%MatrixMarket matrix array real general\n9999999 9999999\n", "promises"),
    "one wide row": ("distances", lambda: "0," * 500_000 + "0\n" + "1,1\n" * 500_000, "of the table's 500001 columns"),
    "host range": ("hosts", lambda: "n[0-999999999999]\n", "more than the 1,048,576 names"),
    "product of ranges": ("hosts", lambda: "n" + "[0-9]" * 200, "more than the 1,048,576 names"),
    "many ranges": ("hosts", lambda: "".join(f"r{r}n[0-999999]\n" for r in range(999)), "more than the 1,048,576"),
    "switch ranges": (
        "fabric",
        lambda: "".join(f"SwitchName=s{s} Nodes=r{s}n[0-999999]\n" for s in range(99)),
        "more than",
    ),
    "YAML nesting": ("fabric", lambda: "- topology: " + "[" * 100_000, " nest"),
    "YAML aliases": ("fabric", lambda: "- topology: &a [x, x]\n  b: &b [*a, *a]\n", "aliases are not followed"),
}


@pytest.mark.parametrize(("reader", "make", "message"), BOMBS.values(), ids=BOMBS)
def test_a_bomb_is_refused_within_the_cap(saved, reader, make, message):
    stderr = run_capped(reader, "read(sys.argv[1])", saved(make())).stderr
    assert message in stderr.rpartition("TopomapError: ")[2]


def test_a_file_within_the_limits_but_past_the_cap_gets_one_message(saved):
    path = saved(gzip.compress(b"0,1,1\n" * (1 << 20)) * 42)
    stderr = run(["prlimit", f"--as={MEMORY_CAP_BYTES // 2}", *TOPOMAP, "show", path], status=2).stderr
    assert "there is not enough memory" in stderr.splitlines()[0]


def test_an_endless_device_is_refused():
    assert "this is a device" in run_capped("traffic", "read(sys.argv[1])", "/dev/zero").stderr


def test_four_million_ranks_are_read_without_pandas_or_scipy(saved):
    code = "print(read(sys.argv[1]).ranks, {'pandas', 'scipy', 'networkx'} & set(sys.modules))"
    assert run_capped("traffic", code, saved("src,dst,bytes\n0,4194303,1\n")).stdout == "4194304 set()\n"
