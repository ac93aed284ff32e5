"""The probes beside independent tools, and the schedule's estimate beside real runs.

Usage: python benchmarks/probes.py [memory] [latency] [schedule] [network]
It needs likwid, netpipe-openmpi and iperf3, an idle machine, and root for the namespace cluster.
"""

import collections
import json
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import numpy as np
from support import beds, mpis
from support.commands import ROOT, run, topomap
from support.probes import probe_network

from topomap.machine.probe_folder import read_probes
from topomap.probe import native
from topomap.probe.buffers import anonymous_buffer
from topomap.probe.log import typical

ROUNDS, LATENCY_ROUNDS = 3, 9
CHASE_BYTES = 256 << 20
LIKWID_KERNELS = {"read": ("clload", "load"), "write": ("clstore", "store")}
LARGE_NODE = "pack:2 numa:4 l3:3(size=32MB) l2:8(size=1MB) core:1 pu:2"
NETPIPE_BYTES = 8 << 20
HOSTS = ["n0", "n1", "n2", "n3"]
IPERF_CASES = (
    ("MPI over the trunk", "mpi", "n2", "10.77.0.3"),
    ("TCP over the trunk", "eth0", "n2", "10.77.0.3"),
    ("TCP on the first rail", "eth0", "n1", "10.77.0.2"),
    ("TCP on the second rail", "eth1", "n2", "10.77.1.3"),
)


def row(quantity: str, peer: str, own: float, theirs: float) -> str:
    return f"| {quantity} | {own:,.1f} | {theirs:,.1f} | {peer} | {own / theirs:.2f} |"


def heading(*columns: str) -> str:
    return f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|"


def likwid_gb_per_s(kernel: str, size_bytes: int, threads: int, passes: int) -> float:
    """0 if this CPU cannot run the kernel. likwid-bench is given huge pages, as the probe has them."""
    command = ["likwid-bench", "-t", kernel, "-w", f"M0:{size_bytes // 1000}kB:{threads}", "-i", passes]
    output = run(command, env={"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}, status=None).stdout
    found = re.search(r"MByte/s:\s+(\S+)", output)
    return float(found[1]) / 1e3 if found else 0


def best_likwid_kernel(direction: str, size_bytes: int, threads: int) -> str:
    listed = [line.split()[0] for line in run(["likwid-bench", "-a"]).stdout.splitlines() if line]
    has_avx512 = "avx512f" in Path("/proc/cpuinfo").read_text()
    kernels = [k for k in listed if k.startswith(LIKWID_KERNELS[direction]) and (has_avx512 or "avx512" not in k)]
    return max(kernels, key=lambda kernel: likwid_gb_per_s(kernel, size_bytes, threads, passes=6))


def memory(folder: Path) -> Iterator[str]:
    """Medians of rounds in which the tools take turns, on buffers of the same size."""
    run(["cc", "-O2", ROOT / "benchmarks/programs/chase.c", "-o", folder / "chase"])
    own, theirs, kernels = collections.defaultdict(list), collections.defaultdict(list), {}
    for _ in range(ROUNDS):
        topomap("probe", "memory", "-o", folder / "memory")
        probe = read_probes(folder / "memory").nodes[0]
        path, series = probe.node.profile.memory[0], probe.parts["memory"].series
        sizes = [one.where["size_bytes"] for one in series if one.quantity == "pages_on_node_fraction"]
        cores = max(one.where.get("threads", 1) for one in series)
        chasing = ["taskset", "-c", max(os.sched_getaffinity(0)), folder / "chase", min(sizes)]
        own["Latency, ns"].append(path.latency_ns)
        theirs["Latency, ns"].append(float(run(chasing).stdout))
        for direction in LIKWID_KERNELS:
            for prefix, threads, size_bytes in (("", 1, min(sizes)), ("saturated_", cores, max(sizes))):
                name = f"{direction.title()}, {'all cores' if prefix else 'one thread'}, GB/s"
                if name not in kernels:
                    kernels[name] = best_likwid_kernel(direction, size_bytes, threads)
                own[name].append(getattr(path, f"{prefix}{direction}_bytes_per_s") / 1e9)
                theirs[name].append(likwid_gb_per_s(kernels[name], size_bytes, threads, passes=20))
    yield heading("Memory", "topomap", "Peer", "Which", "Ratio")
    for name in own:
        peer = f"likwid-bench {kernels[name]}" if name in kernels else "chase.c"
        yield row(name, peer, statistics.median(own[name]), statistics.median(theirs[name]))


def latency(folder: Path) -> Iterator[str]:
    """The probe's chase alone, so that it can alternate with the other one faster than a shared host changes."""
    run(["cc", "-O2", ROOT / "benchmarks/programs/chase.c", "-o", folder / "chase"])
    cpu, own, theirs = max(os.sched_getaffinity(0)), [], []
    for _ in range(LATENCY_ROUNDS):
        with anonymous_buffer(CHASE_BYTES, huge=True) as chain, anonymous_buffer(CHASE_BYTES, huge=True) as evictor:
            native.link(cpu, chain)
            native.pass_over(native.kernels("write")[0], [cpu], evictor)
            own.append(typical(native.chase_ns(cpu, chain, native.Windows(40, 0.0025))))
        theirs.append(float(run(["taskset", "-c", cpu, folder / "chase", CHASE_BYTES]).stdout))
    yield heading("Memory", "topomap", "Peer", "Which", "Ratio")
    yield row("Latency in close turns, ns", "chase.c", statistics.median(own), statistics.median(theirs))


def schedule(folder: Path) -> Iterator[str]:
    def estimate_s(*options: str) -> float:
        return json.loads(topomap("probe", *options, "--dry-run", "--json").stdout)["seconds"]

    yield heading("Command", "Estimate, s", "Probing, s", "Ratio", "Whole command, s")
    for number, options in enumerate([[], ["memory"], ["cores"], ["copy"], ["--quick"]]):
        started_s = time.perf_counter()
        topomap("probe", *options, "-o", folder / f"run{number}")
        whole_s = time.perf_counter() - started_s
        took_s = sum(part.seconds for part in read_probes(folder / f"run{number}").nodes[0].parts.values())
        expected_s = estimate_s(*options)
        command = " ".join(["probe", *options])
        yield f"| `{command}` | {expected_s:.1f} | {took_s:.1f} | {expected_s / took_s:.2f} | {whole_s:.1f} |"
    yield f"| 2×96 cores, 8 NUMA nodes | {estimate_s('--node', LARGE_NODE):.1f} | | | |"


def netpipe_s(bed: beds.Bed, mpi: mpis.Mpi, folder: Path, host: str, most_bytes: int, repeats: int) -> list[float]:
    """The one-way time between n0 and `host` for each size up to `most_bytes`, as the best of three trials."""
    # Its ranks spin, so over the trunk they share one CPU and leave another to the program that makes the delay.
    pinning = ["taskset", "-c", min(os.sched_getaffinity(0))] if host == "n2" else []
    netpipe = ["NPopenmpi", "-u", most_bytes, "-p", 0, "-n", repeats, "-o", folder / "np.out"]
    bed.run(["mpiexec", "--host", f"n0,{host}", "--bind-to", "none", *pinning, *netpipe], mpi=mpi)
    return [float(line.split()[2]) for line in (folder / "np.out").read_text().splitlines()]


def iperf_mb_per_s(bed: beds.Bed, host: str, address: str) -> float:
    """What `host` receives from n0, after the first second."""
    bed.run(["iperf3", "--server", "--one-off", "--daemon", "--bind", address], host=host)
    while ":5201" not in bed.run(["ss", "-ltn"], host=host).stdout:
        time.sleep(0.05)
    report = json.loads(bed.run(["iperf3", "--client", address, "--omit", 1, "--time", 2, "--json"]).stdout)
    return report["end"]["sum_received"]["bits_per_second"] / 8e6


def network(folder: Path) -> Iterator[str]:
    mpi = mpis.get_mpi("openmpi4")
    yield heading("Network", "topomap", "Peer", "Which", "Ratio")
    with beds.cluster(TRUNK_RATE="100mbit", TRUNK_DELAY_MS=5, NIC_RATE="400mbit", RAIL1_RATE="200mbit") as bed:
        probe = probe_network(bed, mpi, HOSTS, folder / "network")
        routes = {route.name: route for route in probe.routes}

        def measured(rail: str, host: str, quantity: str) -> float:
            route = routes[rail]
            return float(getattr(route, quantity)[np.argmax((route.src == 0) & (route.dst == HOSTS.index(host)))])

        for where, host, repeats in (("in a switch", "n1", 20), ("over the trunk", "n2", 2)):
            theirs = min(netpipe_s(bed, mpi, folder, host, 32, repeats)) * 1e6
            yield row(f"MPI latency {where}, µs", "NetPIPE", measured("mpi", host, "latency_ns") / 1e3, theirs)
        theirs = NETPIPE_BYTES / netpipe_s(bed, mpi, folder, "n1", NETPIPE_BYTES, 1)[-1] / 1e6
        yield row("MPI in a switch, MB/s", "NetPIPE", measured("mpi", "n1", "bandwidth_bytes_per_s") / 1e6, theirs)
        for quantity, route, host, address in IPERF_CASES:
            own = measured(route, host, "bandwidth_bytes_per_s") / 1e6
            yield row(f"{quantity}, MB/s", "iperf3", own, iperf_mb_per_s(bed, host, address))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (memory, latency, schedule, network)}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        for chosen in sys.argv[1:] or parts:
            for line in parts[chosen](Path(scratch)):
                print(line, flush=True)
