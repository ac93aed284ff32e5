"""SimGrid as an independent judge of placements: its simulated times, and the loads along its own routes.

Traffic is given as rows of (src, dst, bytes), and a placement as the host of each rank.
"""

import collections
import math
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from support import fabrics
from support.commands import require, run
from topomap.machine.fabric import Fabric

LINK_BYTES_PER_S = 12.5e9
LINK_LATENCY_NS = 500
# One link per host stands in for shared memory.
LOOPBACK_BYTES_PER_S = 100e9

_SPEEDS = {"bandwidth": LINK_BYTES_PER_S, "latency_ns": LINK_LATENCY_NS}
_MPI_BYTE = 6


@dataclass(frozen=True)
class Platform:
    """One network, as SimGrid and as topomap describe it."""

    topology: str
    parameters: str
    fabric: Fabric

    def write(self, folder):
        path = Path(folder, "platform.xml")
        path.write_text(f"""<?xml version='1.0'?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
  <cluster id="c" prefix="n" suffix="" radical="0-{len(self.fabric.hosts) - 1}" speed="10Gf"
           bw="{LINK_BYTES_PER_S:.0f}Bps" lat="{LINK_LATENCY_NS}ns" sharing_policy="SPLITDUPLEX"
           loopback_bw="{LOOPBACK_BYTES_PER_S:.0f}Bps" loopback_lat="0s"
           topology="{self.topology}" topo_parameters="{self.parameters}"/>
</platform>
""")
        return path


def fat_tree(leaves, hosts_per_leaf, spines):
    fabric = fabrics.fat_tree(leaves, hosts_per_leaf, spines, **_SPEEDS)
    return Platform("FAT_TREE", f"2;{hosts_per_leaf},{leaves};1,{spines};1,1", fabric)


def torus(shape):
    return Platform("TORUS", ",".join(map(str, shape)), fabrics.torus(shape, **_SPEEDS))


def dragonfly(groups, chassis, blades, hosts_per_blade):
    fabric = fabrics.dragonfly(groups, chassis, blades, hosts_per_blade, **_SPEEDS)
    return Platform("DRAGONFLY", f"{groups},1;{chassis},1;{blades},1;{hosts_per_blade}", fabric)


def simulated_seconds(platform, rows, host, rounds=1):
    """The time in SMPI for `rounds` exchanges, in each of which every row is one message and all are sent at once."""
    require("smpirun")
    calls = [([], []) for _ in host]
    for src, dst, size in np.asarray(rows, np.int64).tolist():
        calls[dst][0].append(f"irecv {src} 0 {size} {_MPI_BYTE}")
        calls[src][1].append(f"isend {dst} 0 {size} {_MPI_BYTE}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for rank, (receives, sends) in enumerate(calls):
            script = ["init", *[*receives, *sends, "waitall"] * rounds, "finalize"]
            (folder / f"{rank}.txt").write_text("".join(f"{rank} {call}\n" for call in script))
        (folder / "trace").write_text("".join(f"{rank}.txt\n" for rank in range(len(host))))
        (folder / "hosts").write_text("".join(f"n{index}\n" for index in host))
        machine = ["-np", len(host), "-platform", platform.write(folder), "-hostfile", "hosts"]
        settings = ["--cfg=smpi/simulate-computation:no", "--cfg=smpi/display-timing:yes"]
        log = run(["smpirun", *machine, *settings, "-replay", "trace"], cwd=folder, timeout_s=280).stderr
    return float(re.search(r"Simulated time: (\S+) ", log)[1])


def routes_of(platform):
    """The names of the links, one for each direction, along SimGrid's route between each two hosts."""
    require("smpirun", "c++")
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "routes")
        run(["c++", "-std=c++17", Path(__file__).with_name("simgrid_routes.cpp"), "-o", program, "-lsimgrid"])
        lines = [line.split() for line in run([program, platform.write(folder)]).stdout.splitlines()]
    return {(int(a[1:]), int(b[1:])): links for a, b, *links in lines}


def busiest_link_bytes(routes, rows, host):
    loads = collections.Counter()
    for src, dst, size in np.asarray(rows, np.int64).tolist():
        for link in routes.get((host[src], host[dst]), ()):
            loads[link] += size
    return max(loads.values())


def halo(shape, size=131072):
    """Each rank of a grid sends to its nearest neighbours."""
    ranks = np.arange(math.prod(shape)).reshape(shape)
    a, b = (np.concatenate([np.delete(ranks, end, axis).ravel() for axis in range(len(shape))]) for end in (-1, 0))
    return _both_ways(a, b, np.full(len(a), size))


def transpose(side, size=131072):
    """As in NAS CG: a square grid exchanges with its mirror image, and sums along rows by recursive doubling."""
    row, column = np.divmod(np.arange(side * side), side)
    partners = [column * side + row, *(row * side + (column ^ 1 << bit) for bit in range(side.bit_length() - 1))]
    a, b = np.tile(row * side + column, len(partners)), np.concatenate(partners)
    return _both_ways(a[a < b], b[a < b], np.full(np.sum(a < b), size))


def irregular(ranks, size=131072, seed=0):
    """Random points in a cube exchange with their six nearest, in messages whose sizes vary severalfold."""
    random = np.random.default_rng(seed)
    points = random.random((ranks, 3))
    points = points[np.argsort(points[:, 0])]
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1:7]
    a, b = np.unique(np.sort([np.repeat(np.arange(ranks), 6), nearest.ravel()], axis=0), axis=1)
    return _both_ways(a, b, size * random.lognormal(0, 0.5, len(a)))


def _both_ways(a, b, sizes):
    return np.concatenate([np.stack([a, b, sizes], axis=1), np.stack([b, a, sizes], axis=1)]).astype(np.int64)
