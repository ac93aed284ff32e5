"""The library's entry points that join several layers. `topomap/__init__.py` lists everything that is public."""

from typing import Any

from topomap import launch
from topomap.base.arguments import checked
from topomap.base.files import StrPath
from topomap.launch.hosts import find_cluster
from topomap.machine.cluster import Cluster
from topomap.machine.load import MachineOptions
from topomap.place.options import Options
from topomap.place.plan import Plan
from topomap.place.planner import place
from topomap.trace.traffic import Traffic


def read_cluster(**machine: Any) -> Cluster:
    """Takes the machine options of `topomap place`: node, hosts, node_count, fabric, tree, costs and distances."""
    return find_cluster(MachineOptions(**machine))


@checked
def make_plan(traffic: Traffic | int, cluster: Cluster, **options: Any) -> Plan:
    """Takes the planning options of `topomap place`, as in `threads_per_rank=4` or `pin={0: "n01"}`.

    With a number for `traffic`, that many ranks are bound in order. The batch allocation is not consulted.
    """
    wanted = traffic if isinstance(traffic, Traffic) else int(traffic)
    return place(wanted, cluster, Options(**options))


@checked
def write_plan(plan: Plan, folder: StrPath, *, launcher: str | None = None, force: bool = False) -> str | None:
    """Writes the folder of `topomap place`, and returns the shell line that launches it, up to the program.

    The default launcher is the one on PATH. A plan for an abstract machine has no line.
    """
    return launch.write_plan(plan, folder, launcher=launcher, force=force)
