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
    from topomap import plot
    from topomap.api import make_plan, read_cluster, write_plan
    from topomap.base.errors import Notice, TopomapError
    from topomap.loading import load
    from topomap.machine.cluster import Cluster
    from topomap.machine.probe_folder import Probes
    from topomap.place.plan import Plan
    from topomap.place.prediction import predict
    from topomap.report.page import write_report
    from topomap.report.views import to_networkx, to_pandas, to_scipy
    from topomap.trace.analysis.overview import Analysis, analyse
    from topomap.trace.readers.arrays import traffic_from_matrix
    from topomap.trace.traffic import Traffic

__all__ = [
    "Analysis",
    "Cluster",
    "Notice",
    "Plan",
    "Probes",
    "TopomapError",
    "Traffic",
    "analyse",
    "load",
    "make_plan",
    "plot",
    "predict",
    "read_cluster",
    "to_networkx",
    "to_pandas",
    "to_scipy",
    "traffic_from_matrix",
    "write_plan",
    "write_report",
]

# Each name is imported at its first use, so that `topomap --help` starts without NumPy.
_HOMES = {
    "Analysis": "trace.analysis.overview",
    "Cluster": "machine.cluster",
    "Notice": "base.errors",
    "Plan": "place.plan",
    "Probes": "machine.probe_folder",
    "TopomapError": "base.errors",
    "Traffic": "trace.traffic",
    "analyse": "trace.analysis.overview",
    "load": "report.loading",
    "make_plan": "api",
    "predict": "place.prediction",
    "read_cluster": "api",
    "to_networkx": "report.views",
    "to_pandas": "report.views",
    "to_scipy": "report.views",
    "traffic_from_matrix": "trace.readers.arrays",
    "write_plan": "api",
    "write_report": "report.page",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'topomap' has no attribute {name!r}")
    importlib.import_module("topomap.report.display").attach()
    if name == "plot":
        return importlib.import_module("topomap.plot")
    return getattr(importlib.import_module(f"topomap.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
