"""What METIS and Scotch graphs share: each undirected edge stands in the lists of both its ends."""

from dataclasses import replace

import numpy as np

from topomap.base.limits import MAX_RANKS
from topomap.trace.readers.entries import Entries
from topomap.trace.traffic import Traffic


def undirected_traffic(arcs: Entries, vertices: int, base: int) -> Traffic:
    """Each edge once, from its lower rank. An edge that its two ends do not list alike is an error."""
    for end in (arcs.src, arcs.dst):
        bad = (end < base) | (end >= vertices + base) | (end != np.rint(end))
        arcs.refuse(bad, end, f"{{}} is not a vertex from {base} to {vertices + base - 1}", "check the header's flags")
    arcs.refuse(arcs.src == arcs.dst, arcs.src, "vertex {} lists itself", "remove the loop, or check the header")
    _check_symmetry(arcs)
    return replace(arcs.take(arcs.src < arcs.dst).traffic(vertices, base), directed=False)


def _check_symmetry(arcs: Entries) -> None:
    low, high = (pick(arcs.src, arcs.dst).astype(np.int64) for pick in (np.minimum, np.maximum))
    edge = low * (MAX_RANKS + 1) + high
    order = np.argsort(edge)
    starts = np.flatnonzero(np.diff(edge[order], prepend=-1))
    sign = np.where(arcs.src < arcs.dst, 1, -1)[order]
    uneven = (np.add.reduceat(sign, starts) != 0) | (np.add.reduceat(sign * arcs.weights[order], starts) != 0)
    if uneven.any():
        arc = int(order[starts[uneven.argmax()]])
        raise arcs.error(
            arc,
            f"vertex {arcs.src[arc]:.0f} lists {arcs.dst[arc]:.0f}, which does not list it with the same weight",
            "list each edge at both ends; the file may be cut short",
        )
