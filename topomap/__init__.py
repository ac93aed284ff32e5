"""Topology analysis and rank placement for MPI clusters.

    traffic = topomap.load("trace")
    cluster = topomap.read_cluster(node="node.xml", hosts="n[01-16]")
    plan = topomap.make_plan(traffic, cluster)
    command = topomap.write_plan(plan, "plan")

The names in `__all__` are the whole public API; docs/python.md describes it. The modules below are internal.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from topomap.api import make_plan, read_cluster
    from topomap.base.errors import Notice, TopomapError
    from topomap.launch import write_plan
    from topomap.machine.cluster import Cluster
    from topomap.machine.probe_folder import Probes
    from topomap.place.plan import Plan
    from topomap.place.prediction import predict
    from topomap.report.loading import load
    from topomap.trace.readers.arrays import traffic_from_matrix
    from topomap.trace.traffic import Traffic

__all__ = [
    "Cluster",
    "Notice",
    "Plan",
    "Probes",
    "TopomapError",
    "Traffic",
    "load",
    "make_plan",
    "predict",
    "read_cluster",
    "traffic_from_matrix",
    "write_plan",
]

# Each name is imported at its first use, so that `topomap --help` starts without NumPy.
_HOMES = {
    "Cluster": "machine.cluster",
    "Notice": "base.errors",
    "Plan": "place.plan",
    "Probes": "machine.probe_folder",
    "TopomapError": "base.errors",
    "Traffic": "trace.traffic",
    "load": "report.loading",
    "make_plan": "api",
    "predict": "place.prediction",
    "read_cluster": "api",
    "traffic_from_matrix": "trace.readers.arrays",
    "write_plan": "launch",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'topomap' has no attribute {name!r}")
    return getattr(importlib.import_module(f"topomap.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
