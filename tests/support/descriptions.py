"""Made-up descriptions of a job's processes and hosts, in the form of native/mpi/renumber/describe.h, and traffic."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from topomap.base.indexes import format_list
from topomap.trace.grids import grid_traffic
from topomap.trace.traffic import Traffic


class Descriptions(NamedTuple):
    """In the order in which `renumber` takes them."""

    processes: list[bytes]
    hosts: list[bytes]
    host_of: np.ndarray


def process_text(cpus: Sequence[int], **facts: object) -> bytes:
    usual = {"threaded": 0, "gpus": -1, "program": 1, "arguments": 2, "folder": 3, "streams": 4, "variables": 5}
    lines = {"process": 1, "cpus": format_list(cpus)} | usual | facts
    return "".join(f"{key} {value}\n" for key, value in lines.items()).encode()


def hardware_text(cores: int, packages: int = 1, gpus: int = 0) -> str:
    """Each package is a NUMA node with one L3 cache. The host has an InfiniBand NIC of 100 Gbit/s."""
    spans = [format_list(part.tolist()) for part in np.array_split(np.arange(cores), packages)]
    lines = [f"cpus {format_list(range(cores))}", *(f"core {cpu}" for cpu in range(cores))]
    for index, span in enumerate(spans):
        distances = " ".join("10" if other == index else "21" for other in range(packages))
        lines += [f"package {span}", f"l3 {span}", f"numa {index} {span} {distances}"]
    lines += [f"rdma mlx5_0 1: - 0000:01:00.0 0x020700 0x15b3 0x101b {spans[0]}", "port 1 4: InfiniBand 100"]
    lines += [f"gpu 0000:{0x80 + gpu:02x}:00.0 0x10de {spans[gpu * packages // gpus]}" for gpu in range(gpus)]
    return "".join(line + "\n" for line in lines)


def host_text(
    name: str, hardware: str, *, switches: Sequence[str] = (), memory_bytes: int = 1 << 38, variables: str = "5"
) -> bytes:
    """`switches` go from the top down. `variables` is the describer's digest, and then any lines of single ones."""
    address = f"address {'.'.join([*switches, name])}\npattern {'switch.' * len(switches)}node\n"
    return f"host 1\nname {name}\n{address}memory {memory_bytes}\n\nvariables {variables}\n\n{hardware}".encode()


def described_job(
    host_of: Sequence[int] | np.ndarray,
    *,
    hosts_per_switch: int = 0,
    packages: int = 1,
    gpus: int = 0,
    bound: bool = True,
    facts: Callable[[int], Mapping[str, object]] = lambda rank: {},
) -> Descriptions:
    """Hosts n0, n1 and so on, with a core for each rank of the fullest. `facts` gives what is unusual about a rank."""
    host_of = np.asarray(host_of, np.int32)
    counts = np.bincount(host_of)
    cores = max(int(counts.max()), packages)
    position = np.empty_like(host_of)
    position[np.argsort(host_of, kind="stable")] = np.concatenate([np.arange(count) for count in counts])
    processes = [
        process_text(**{"cpus": [cpu] if bound else range(cores), **facts(rank)})
        for rank, cpu in enumerate(position.tolist())
    ]
    hardware = hardware_text(cores, packages, gpus)
    hosts = [
        host_text(f"n{host}", hardware, switches=("top", f"s{host // hosts_per_switch}") if hosts_per_switch else ())
        for host in range(len(counts))
    ]
    return Descriptions(processes, hosts, host_of)


def block_job(ranks: int, ranks_per_host: int, **options) -> Descriptions:
    return described_job(np.arange(ranks) // ranks_per_host, **options)


def halo_traffic(shape: Sequence[int], *, shuffled: bool = False) -> Traffic:
    """A periodic grid on which each rank sends 1,000 messages of 100 kB to each neighbour."""
    pairs, ranks = grid_traffic(shape, periodic=True).pairs, math.prod(shape)
    number = np.random.default_rng(0).permutation(ranks) if shuffled else np.arange(ranks)
    messages = np.full(len(pairs), 1000)
    return Traffic.from_pairs(number[pairs.src], number[pairs.dst], messages * 100_000, messages, ranks=ranks)


def irregular_traffic(ranks: int, partners: int = 8) -> Traffic:
    """As of an unstructured mesh: ranks are random points in a cube, and exchange uneven amounts with the nearest."""
    from scipy.spatial import KDTree

    random = np.random.default_rng(0)
    points = random.random((ranks, 3))
    src, dst = np.repeat(np.arange(ranks), partners), KDTree(points).query(points, partners + 1)[1][:, 1:].ravel()
    amounts = np.tile(random.integers(10**7, 10**8, len(src)), 2)
    return Traffic.from_pairs(np.r_[src, dst], np.r_[dst, src], amounts, np.full(len(amounts), 1000), ranks=ranks)
