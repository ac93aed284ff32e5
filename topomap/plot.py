"""Figures. Those of matplotlib take an `ax` and return it; `machine` and `groups` return Graphviz graphs."""

from topomap.report.figures.charts import levels, links, mpi_time, sizes, timeline
from topomap.report.figures.diagrams import groups, machine
from topomap.report.figures.matrix import matrix
from topomap.report.figures.probes import bandwidth, cores, network, nuioa, numa

__all__ = [
    "bandwidth",
    "cores",
    "groups",
    "levels",
    "links",
    "machine",
    "matrix",
    "mpi_time",
    "network",
    "nuioa",
    "numa",
    "sizes",
    "timeline",
]
