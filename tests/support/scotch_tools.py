"""Scotch's own programs, mapping straight onto a network that is no tree. `--engine scotch` gives it only a tree."""

import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
from scipy.sparse import coo_array

from support.commands import require, run
from topomap.place.engines.scotch import repaired

# The programs have 32-bit integers.
_MAX_TOTAL_WEIGHT = 2**22


def map_onto(fabric, rows, ranks, torus_shape=None):
    """The host of each rank, with hosts equally full. Scotch has a target for tori, and decomposes any other graph."""
    require("scotch_gmap", "amk_grf")
    src, dst, size = np.asarray(rows).T
    one_way = coo_array((size, (src, dst)), shape=(ranks, ranks))
    weights = (one_way + one_way.T).tocsr()
    weights.data = np.ceil(weights.data * (_MAX_TOTAL_WEIGHT / weights.data.sum()))
    hosts, network = len(fabric.hosts), fabric.to_networkx()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write_graph(folder / "traffic.grf", weights)
        if torus_shape:
            (folder / "machine.tgt").write_text(f"torusXD {len(torus_shape)} {' '.join(map(str, torus_shape))}\n")
        else:
            _write_graph(folder / "machine.grf", nx.to_scipy_sparse_array(network))
            (folder / "hosts").write_text(" ".join(map(str, [hosts, *range(hosts)])))
            run(["amk_grf", "-2", "-lhosts", "machine.grf", "machine.tgt"], cwd=folder)
        run(["scotch_gmap", "-Cd", "traffic.grf", "machine.tgt", "map"], cwd=folder, env={"SCOTCH_PTHREAD_NUMBER": 1})
        rank, terminal = np.loadtxt(folder / "map", int, skiprows=1).T
    hops = nx.floyd_warshall_numpy(network)
    return repaired(weights, terminal[rank.argsort()], np.full(hosts, ranks // hosts), lambda a, b: hops[a, b])


def _write_graph(path, matrix):
    lines = ["0", f"{matrix.shape[0]} {matrix.nnz}", "0 010"]
    for start, stop in zip(matrix.indptr[:-1], matrix.indptr[1:], strict=True):
        arcs = zip(matrix.data[start:stop], matrix.indices[start:stop], strict=True)
        lines.append(" ".join([str(stop - start), *(f"{weight:.0f} {head}" for weight, head in arcs)]))
    path.write_text("\n".join(lines) + "\n")
