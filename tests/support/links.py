"""Jobs on the namespace cluster whose links matter: two rails, or one long link."""

import contextlib
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from support import beds
from support.commands import ROOT, Result, require
from support.mpis import Mpi
from support.probes import network_command

RAILS = ("eth0", "eth1")
HOSTS = ("n0", "n1")
ANY_RAIL = {"OMPI_MCA_btl_tcp_if_include": ",".join(RAILS), "FI_TCP_IFACE": ""}
"""A bed confines libraries to its first rail, and a plan would keep to that."""


def two_rails() -> contextlib.AbstractContextManager[beds.Bed]:
    return beds.cluster(HOSTS=2, NIC_RATE="300mbit", RAIL1_RATE="100mbit")


@contextlib.contextmanager
def long_link() -> Iterator[beds.Bed]:
    """100 Mbit/s, with a round trip of 20 ms."""
    require("vde_switch", "wirefilter")
    with beds.cluster(HOSTS=2, TRUNK_RATE="100mbit", TRUNK_DELAY_MS=10) as bed:
        yield bed


def stream_program(mpi: Mpi) -> Path:
    return mpi.compile(ROOT / "tests/programs/stream.c")


def plain_line(ranks_per_host: int = 1) -> list[str]:
    """Open MPI's, up to the program."""
    hosts = ",".join(f"{host}:{ranks_per_host}" for host in HOSTS)
    return ["mpiexec", "--host", hosts, "-n", str(ranks_per_host * len(HOSTS)), "--bind-to", "none"]


def probe_network(bed: beds.Bed, mpi: Mpi, folder: Path) -> Path:
    bed.run(network_command(mpi, HOSTS, folder), mpi=mpi)
    return folder / "network.fabric"


def place(bed: beds.Bed, mpi: Mpi, traffic: Path, plan: Path, *options: object) -> None:
    machine = ["--node", "local", "--hosts", ",".join(HOSTS)]
    bed.topomap("place", traffic, *machine, "-o", plan, *options, mpi=mpi, env=ANY_RAIL)


def rail_bytes(bed: beds.Bed) -> list[int]:
    """What the first host has sent on each rail."""
    return [bed.sent_bytes(HOSTS[0], rail) for rail in RAILS]


def limit_buffers(bed: beds.Bed, size_bytes: int) -> None:
    as_root(bed, [f"sysctl -w net.ipv4.tcp_{kind}mem='4096 16384 {size_bytes}'" for kind in "rw"])


def as_root(bed: beds.Bed, commands: Sequence[str]) -> None:
    """On every host. These settings belong to a network namespace, so the machine's own are untouched."""
    for command in commands:
        assert command.startswith("sysctl -w net.ipv4.tcp_")
        for host in HOSTS:
            bed.run(shlex.split(command), host=host)


def seconds_of(result: Result) -> float:
    return float(re.findall(r"seconds=(\S+)", result.stdout)[0])
