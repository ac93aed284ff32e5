"""Reduces a fabric graph to what a job's traffic can meet: its terminals and the links between switches."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np

from topomap.base.values import Floats, Int32s
from topomap.machine.fabric import Fabric, Links
from topomap.machine.profile import Speed
from topomap.place.network.routes import Routes
from topomap.system.hostlist import compress_hostlist

# Measured figures of like cables differ by a few percent. Those within this factor mostly count as the same.
_LIKE_FIGURES = 1.25


@dataclass(frozen=True)
class Wiring:
    """`routes` still has NaN for unknown figures. The other fields describe a host of each terminal.

    A flow uses one of a host's cables, the fastest at best, while all of them together carry the host's traffic.
    """

    routes: Routes
    fastest_bytes_per_s: Floats
    total_bytes_per_s: Floats
    latency_ns: Floats


def reduce_fabric(fabric: Fabric, vertices: Sequence[int], nic: Speed, nics: int) -> Wiring:
    """`vertices` are the job's hosts in the fabric. Hosts that are cabled alike become one terminal."""
    graph = _graph_of(fabric)
    hosts = len(fabric.hosts)
    # Only a host that is cabled straight to another host, as in a switchless torus, passes traffic on.
    relays = {vertex for vertex in graph if vertex >= hosts or any(other < hosts for other in graph[vertex])}
    alike: dict[Hashable, list[int]] = {}
    for vertex in vertices:
        apart = vertex in relays or fabric.matrix is not None
        alike.setdefault(vertex if apart else _cabling(graph, vertex), []).append(vertex)
    terminal_of = {vertex: terminal for terminal, group in enumerate(alike.values()) for vertex in group}
    leaders = [group[0] for group in alike.values()]
    others = sorted(relays.difference(leaders))
    kept = nx.relabel_nodes(graph.subgraph(leaders + others), {old: new for new, old in enumerate(leaders + others)})

    names = fabric.hosts + fabric.switches
    routes = Routes(
        terminal_of_host=np.array([terminal_of[vertex] for vertex in vertices], np.int32),
        names=(
            *(compress_hostlist([names[vertex] for vertex in group]) for group in alike.values()),
            *(names[vertex] for vertex in others),
        ),
        relays=np.array([vertex in relays for vertex in leaders + others]),
        links=_links_of(kept),
    )
    figures = np.array([_nic_figures(graph, vertex, vertex in relays, nic, nics) for vertex in leaders])
    return Wiring(routes, *figures.T)


def _graph_of(fabric: Fabric) -> "nx.Graph[int]":
    graph: nx.Graph[int] = nx.empty_graph(len(fabric.hosts) + len(fabric.switches))
    for a, b, bandwidth, latency in zip(*(column.tolist() for column in fabric.links.columns().values()), strict=True):
        if a != b:
            parallel = graph.get_edge_data(a, b, {}).get("bandwidth", 0)
            graph.add_edge(a, b, bandwidth=bandwidth + parallel if bandwidth > 0 else math.nan, latency=latency)
    return graph


def _links_of(graph: "nx.Graph[int]") -> Links:
    rows = sorted((min(a, b), max(a, b), link["bandwidth"], link["latency"]) for a, b, link in graph.edges(data=True))
    a, b, bandwidth, latency = np.array(rows).reshape(-1, 4).T
    ends: tuple[Int32s, Int32s] = a.astype(np.int32), b.astype(np.int32)
    return Links(*ends, bandwidth, latency)


def _cabling(graph: "nx.Graph[int]", host: int) -> Hashable:
    return frozenset(
        (switch, _grade(link["bandwidth"]), _grade(link["latency"])) for switch, link in graph[host].items()
    )


def _grade(figure: float) -> int | None:
    return round(math.log(figure, _LIKE_FIGURES)) if 0 < figure < math.inf else None


def _nic_figures(graph: "nx.Graph[int]", host: int, relay: bool, nic: Speed, nics: int) -> tuple[float, float, float]:
    """The fastest and total bandwidth of a host's cables, and its share of a message's latency."""
    links = graph[host].values()
    bandwidths = [link["bandwidth"] for link in links if not math.isnan(link["bandwidth"])]
    bandwidths = bandwidths or [nic.bandwidth_bytes_per_s] * nics
    latencies = [link["latency"] for link in links if not math.isnan(link["latency"])]
    if not latencies:
        return max(bandwidths), sum(bandwidths), nic.latency_ns / 2
    # A relay's cables are shared links, whose latencies count along each route.
    return max(bandwidths), sum(bandwidths), 0 if relay else min(latencies)
