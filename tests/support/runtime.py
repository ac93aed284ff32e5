"""Jobs with the preloaded runtime on the namespace cluster, for its tests and its benchmark."""

import itertools
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.beds import Bed
from support.commands import ROOT, Result, require, run, topomap
from support.mpis import Mpi

PROGRAMS = ROOT / "tests/programs/runtime"
MIB = 1 << 20

DEALT = ("n0", "n2", "n1", "n3")
"""The bed's hosts, such that consecutive ranks are at different locations."""

TWO_LOCATIONS_LATENCIES = (
    "latency_us,n0,n1,n2,n3\nn0,0,20,9000,9000\nn1,20,0,9000,9000\nn2,9000,9000,0,30\nn3,9000,9000,30,0\n"
)

QUICK_MPIS = ["openmpi4", "mpich5"]
EVERY_MPI = [*QUICK_MPIS, *(pytest.param(name, marks=pytest.mark.slow) for name in ("openmpi5", "mpich4", "intelmpi"))]


def round_robin(ranks: int) -> list[str]:
    return [DEALT[rank % len(DEALT)] for rank in range(ranks)]


@dataclass(frozen=True)
class Planned:
    """A plan in `folder`/plan, and a way to run the programs of tests/programs/runtime under it."""

    bed: Bed
    mpi: Mpi
    folder: Path

    def place(self, hosts: Sequence[str], *options: object, locations: bool = True) -> "Planned":
        """Puts each rank on its entry of `hosts`."""
        host_file = self.folder / "hosts"
        host_file.write_text("".join(f"{host} slots={hosts.count(host)}\n" for host in sorted(set(hosts))))
        pins = [f"--pin={rank}={host}" for rank, host in enumerate(hosts)]
        machine = [
            "--node=local",
            f"--hosts={host_file}",
            *([f"--fabric={self.bed.topology_conf}"] if locations else []),
        ]
        argv = [f"--ranks={len(hosts)}", *machine, *pins, "--oversubscribe", *options, "--force", "-o", "plan"]
        self.bed.topomap("place", *argv, mpi=self.mpi, cwd=self.folder)
        return self

    def run(self, flags: str, source: str, *arguments: object, **options) -> Result:
        program = self.mpi.compile(PROGRAMS / source)
        argv = ["run", "plan", *flags.split(), "--", program, *arguments]
        return self.bed.topomap(*argv, mpi=self.mpi, cwd=self.folder, **options)

    def preloading(self, source: str, *flags: str) -> str:
        """The flags with which Open MPI preloads a profiling tool."""
        tool = self.mpi.compile(PROGRAMS / source, "-shared", "-fPIC", *flags)
        return f"--launcher-arg=-x --launcher-arg=LD_PRELOAD={tool}"

    def crossing(self, flags: str, source: str, *arguments: object) -> tuple[Result, list[int]]:
        """Also returns the bytes that each of the two locations sent over the trunk, the launcher's included."""
        before = self._trunk_bytes()
        result = self.run(flags, source, *arguments)
        return result, [new - old for old, new in zip(before, self._trunk_bytes(), strict=True)]

    def _trunk_bytes(self) -> list[int]:
        counters = [f"/sys/class/net/trunk{location}/statistics/tx_bytes" for location in (0, 1)]
        return list(map(int, run(["ip", "netns", "exec", f"{self.bed.name}-fabric", "cat", *counters]).stdout.split()))


def build_view(folder: Path, *compiler: str, package: Path | None = None) -> Path:
    """Builds view.c as the manual says, against the installed libtopomap or a copy of it in `package`."""
    require("pkg-config", *compiler[:1])
    path = package / "lib/pkgconfig" if package else topomap("doctor", "--pkg-config-path").stdout.strip()
    flags = shlex.split(run(["pkg-config", "--cflags", "--libs", "topomap"], env={"PKG_CONFIG_PATH": path}).stdout)
    run([*(compiler or ["cc"]), "-Wall", "-Werror", PROGRAMS / "view.c", "-o", folder / "view", *flags])
    return folder / "view"


def views(output: str) -> list[dict[str, str]]:
    """What view.c printed, by rank."""
    found = [dict(re.findall(r"(\w+)=(\S*)", line)) for line in output.splitlines() if line.startswith("rank=")]
    return sorted(found, key=lambda view: int(view["rank"]))


def halo_cut(first_site: Collection[int], rows: int, columns: int) -> int:
    """How many links of halo.c's grid leave these cells."""
    links = [(cell, cell - cell % columns + (cell + 1) % columns) for cell in range(rows * columns)]
    links += [(cell, cell + columns) for cell in range((rows - 1) * columns)]
    return sum((a in first_site) != (b in first_site) for a, b in links)


def best_half(rows: int, columns: int) -> tuple[int, ...]:
    """The cells that one of two locations should hold, by brute force."""
    halves = itertools.combinations(range(rows * columns), rows * columns // 2)
    return min(halves, key=lambda half: halo_cut(half, rows, columns))


def by_rank(output: str, name: str) -> list[int]:
    """The number after `name` on each rank's line."""
    found = re.findall(rf"^rank (\d+)\b.* {name} (-?\d+)", output, re.M)
    return [int(value) for _, value in sorted(found, key=lambda pair: int(pair[0]))]


def number_after(output: str, name: str) -> float:
    return float(re.search(rf"^{name} (\S+)", output, re.M)[1])


def led_calls(result: Result) -> int:
    return int(re.search(r"topomap: (\d+) of rank 0's \d+ collective calls went through leaders", result.stderr)[1])
