"""Time and peak memory of the traffic readers beside pandas and SciPy, at one size and at ten times that.

    python benchmarks/readers.py [--ranks 1000000]

Each time is the best of three fresh processes, and leaves out imports. Both sides end with sorted, summed pairs:
topomap with `Traffic`, and the peer with a CSR matrix. The readers of hosts and networks, which have no peer, follow.
"""

import argparse
import gzip
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

REPEATS = 3
TOPOMAP = ("from topomap.trace.readers.formats import read_traffic", "read_traffic(path).pairs.bytes.sum()")
PEER_IMPORTS = "import pandas as pd, scipy.io, scipy.sparse as sp"
EDGES = "(lambda t: sp.csr_array((t.bytes, (t.src, t.dst))))(pd.read_csv(path{})).sum()"
# The high-water mark in /proc starts afresh at exec, whereas getrusage inherits the parent's.
MEASURE = """
import sys, time
{}
path, start = sys.argv[1], time.perf_counter()
total = {}
print(time.perf_counter() - start, int(total), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""

Graph = scipy.sparse.coo_array


def random_graph(ranks: int) -> Graph:
    """Three edges a rank, as a 7-point stencil has, with ranks in random order."""
    generator = np.random.default_rng(1)
    order = generator.permutation(ranks)
    dst = np.concatenate([np.roll(order, step) for step in (1, 10, 100)])
    return Graph((generator.integers(1, 10**6, len(dst)), (np.tile(order, 3), dst)), shape=(ranks, ranks))


def write_edges(graph: Graph, path: Path, style: str = "{},{},{}\n") -> None:
    rows = map(style.format, graph.row.tolist(), graph.col.tolist(), graph.data.tolist())
    path.write_text("src,dst,bytes\n" + "".join(rows))


def write_gzipped(graph: Graph, path: Path) -> None:
    write_edges(graph, path)
    path.write_bytes(gzip.compress(path.read_bytes(), 1))


def write_dense(graph: Graph, path: Path) -> None:
    size = math.isqrt(graph.nnz)
    pd.DataFrame(graph.data[: size * size].reshape(size, size)).to_csv(path, header=False, index=False)


def write_matrix_market(graph: Graph, path: Path) -> None:
    with path.open("wb") as out:
        scipy.io.mmwrite(out, graph, symmetry="general")


CASES: dict[str, tuple[Callable[[Graph, Path], None], str, str]] = {
    "Edge list": (write_edges, "pandas", EDGES.format("")),
    "Edge list, gzipped": (write_gzipped, "pandas", EDGES.format(", compression='gzip'")),
    "Edge list, all quoted": (lambda g, path: write_edges(g, path, '"{}","{}","{}"\n'), "pandas", EDGES.format("")),
    "Dense CSV": (write_dense, "pandas", "sp.csr_array(pd.read_csv(path, header=None).to_numpy()).sum()"),
    "Matrix Market": (write_matrix_market, "SciPy", "scipy.io.mmread(open(path, 'rb')).tocsr().sum()"),
}


def ports(host: int) -> str:
    near, far = f"SW 1 {host % 40} 0xa{host // 40:x}", f"CA 2 1 0xb{host:08x}"
    return f"{near} 4x HDR - {far} ( 'leaf' - 'n{host} mlx5_0' )\n{far} 4x HDR - {near} ( 'n{host} mlx5_0' - 'leaf' )\n"


HOSTS = ("from topomap.machine.hosts import read_hosts", "len(read_hosts(path))")
FABRIC = ("from topomap.machine.fabrics.formats import read_fabric", "len(read_fabric(path).hosts)")
MACHINE_CASES: dict[str, tuple[tuple[str, str], Callable[[int], str]]] = {
    "Open MPI's host file": (HOSTS, lambda host: f"n{host} slots=8\n"),
    "topology.conf": (FABRIC, lambda host: "" if host % 20 else f"SwitchName=s{host} Nodes=n[{host}-{host + 19}]\n"),
    "List of links": (FABRIC, lambda host: f"n{host},sw{host // 20},200Gb/s\n"),
    "ibnetdiscover --ports": (FABRIC, ports),
}
HOST_COUNTS = (10_000, 100_000)


def measure(imports: str, expression: str, path: Path) -> tuple[float, int, float]:
    """Seconds, the bytes or hosts that were read, and peak megabytes."""
    command = [sys.executable, "-c", MEASURE.format(imports, expression), path]
    runs = [subprocess.check_output(command, text=True).split() for _ in range(REPEATS)]
    return min((float(seconds), int(total), int(peak_kib) * 1024 / 1e6) for seconds, total, peak_kib in runs)


def print_machines(path: Path) -> None:
    print(f"\n| Format | {' | '.join(f'{count:,} hosts' for count in HOST_COUNTS)} | Growth | Peak memory |")
    print("|---|--:|--:|--:|--:|")
    for name, (reader, lines_of) in MACHINE_CASES.items():
        results = []
        for count in HOST_COUNTS:
            path.write_text("".join(map(lines_of, range(count))))
            results.append(measure(*reader, path))
            if results[-1][1] != count:
                sys.exit(f"{name}: {results[-1][1]} of {count} hosts were read")
        print(f"| {name} | {growth(*results)} |", flush=True)


def growth(small: tuple[float, int, float], large: tuple[float, int, float]) -> str:
    (small_s, _, small_mb), (large_s, _, large_mb) = small, large
    return f"{small_s:.2f} s | {large_s:.2f} s | {large_s / small_s:.1f}× | {small_mb:.0f}, {large_mb:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, default=1_000_000, help="the larger size; there are three entries a rank")
    large = parser.parse_args().ranks
    graphs = [random_graph(large // 10), random_graph(large)]
    sizes = " | ".join(f"{graph.nnz:,} entries" for graph in graphs)
    print(f"| Format | {sizes} | Growth | Peak memory | Peer | Time / peer's |")
    print("|---|--:|--:|--:|--:|---|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "traffic")
        for name, (write, peer, expression) in CASES.items():
            results = []
            for graph in graphs:
                write(graph, path)
                results.append(measure(*TOPOMAP, path))
            large_s, total, _ = results[-1]
            peer_s, peer_total, peer_mb = measure(PEER_IMPORTS, expression, path)
            if total != peer_total:
                sys.exit(f"{name}: topomap read {total} bytes and {peer} read {peer_total}")
            against = f"{peer}: {peer_s:.2f} s, {peer_mb:.0f} MB | {large_s / peer_s:.1f}"
            print(f"| {name} | {growth(*results)} | {against} |", flush=True)
        print_machines(path)


if __name__ == "__main__":
    main()
