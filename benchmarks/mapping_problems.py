"""Mapping problems for the matcher's benchmark: generated ones of several kinds, and sets on disk."""

import csv
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import Delaunay, cKDTree

import topomap
from topomap.machine.cluster import AbstractTree
from topomap.model.tree import even_tree
from topomap.place.engines.problem import Problem
from topomap.trace.flows import Flows, flows_of
from topomap.trace.grids import grid_traffic

COSTS = (100, 30, 10, 1)


@dataclass(frozen=True)
class Case:
    name: str
    flows: Flows
    arities: tuple[int, ...]
    costs: tuple[float, ...] = COSTS
    best_peer: float | None = None
    peer: str = ""

    def problem(self) -> Problem:
        return Problem(self.flows, even_tree(AbstractTree(self.arities, self.costs)))

    def cost(self, slot: np.ndarray) -> float:
        a, b = slot[self.flows.src], slot[self.flows.dst]
        distance = np.full(len(a), float(self.costs[-1]))
        for level in reversed(range(len(self.arities) - 1)):
            below = math.prod(self.arities[level + 1 :])
            distance[a // below != b // below] = self.costs[level]
        return float(distance @ self.flows.bytes)


def stencil(shape):
    pairs = grid_traffic(shape).pairs
    once = pairs.src < pairs.dst
    return pairs.src[once], pairs.dst[once], np.full(once.sum(), 10)


def mesh(ranks, rng):
    """Random points in a cube, each joined to its ten nearest. Nearer ones share a larger face."""
    points = rng.random((ranks, 3))
    distance, nearest = cKDTree(points).query(points, range(2, 12), workers=-1)
    src, dst = np.repeat(np.arange(ranks), 10), nearest.ravel()
    _, once = np.unique(np.minimum(src, dst) * ranks + np.maximum(src, dst), return_index=True)
    return src[once], dst[once], np.ceil(30 * np.exp(-2 * distance.ravel()[once] / distance.mean()))


def triangles(ranks, rng):
    corners = Delaunay(rng.random((ranks, 2))).simplices
    src, dst = np.unique(np.sort(np.c_[corners.ravel(), np.roll(corners, 1, axis=1).ravel()]), axis=0).T
    return src, dst, rng.integers(1, 20, len(src))


def hubs(ranks, rng):
    """Degrees and weights both follow power laws."""
    appeal = np.arange(1, ranks + 1) ** -0.6
    src, dst = rng.choice(ranks, (2, 5 * ranks), p=appeal / appeal.sum())
    return src, dst, np.minimum(np.ceil(rng.pareto(1.3, len(src))), 200)


def communities(ranks, rng):
    src = np.repeat(np.arange(ranks), 8)
    reach = np.tile([16, 16, 16, 16, 64, 64, 512, ranks], ranks)
    return src, src // reach * reach + rng.integers(reach), np.where(reach <= 64, 8, 2)


def transposes(ranks, rng):
    """All-to-all in rows of 32 and in columns of 32, as in a pencil FFT."""
    rank = np.arange(ranks).reshape(-1, 32, 32)
    a, b = np.triu_indices(32, 1)
    src, dst = (np.r_[rank[:, :, end].ravel(), rank[:, end, :].ravel()] for end in (a, b))
    return src, dst, np.full(len(src), 2)


def shuffled(name, edges, arities, rng) -> Case:
    src, dst, weight = edges
    rank, kept = rng.permutation(math.prod(arities)), src != dst
    return Case(f"{name}-{len(rank)}", Flows(len(rank), rank[src[kept]], rank[dst[kept]], weight[kept]), arities)


def generated() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for arities, shape in (((4, 16, 4, 16), (8, 16, 32)), ((8, 64, 2, 32), (32, 32, 32))):
        yield shuffled("stencil", stencil(shape), arities, rng)
        for kind in (mesh, triangles, hubs, communities, transposes):
            yield shuffled(kind.__name__, kind(math.prod(arities), rng), arities, rng)


def listed(folder: Path) -> Iterator[Case]:
    """The rows of the group `tree` in the folder's index.tsv."""
    with (folder / "index.tsv").open() as index:
        rows = [row for row in csv.DictReader(index, delimiter="\t") if row["group"] == "tree"]
    for row in rows:
        flows = flows_of(topomap.load(folder / row["traffic"]))
        arities, costs = (tuple(map(int, row[column].split(":"))) for column in ("machine", "costs"))
        yield Case(row["name"], flows, arities, costs, float(row["best_peer"]), row["peer"])
