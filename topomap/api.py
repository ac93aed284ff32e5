"""The library's entry points that join several layers. `topomap/__init__.py` lists everything that is public."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

from topomap.base.arguments import check_keywords, checked
from topomap.base.errors import TopomapError
from topomap.base.files import StrPath
from topomap.launch import folder as plan_folder
from topomap.launch.hosts import find_cluster
from topomap.machine.cluster import Cluster
from topomap.machine.load import MachineOptions
from topomap.place.options import Options
from topomap.place.plan import Plan
from topomap.place.planner import place
from topomap.trace.traffic import Traffic


def read_cluster(**machine: Any) -> Cluster:
    """Takes the machine options of `topomap place`: node, hosts, node_count, fabric, tree, costs and distances."""
    _check_options("read_cluster", machine, MachineOptions)
    for name in ("node", "hosts", "fabric", "distances"):
        if not isinstance(value := machine.get(name), str | os.PathLike | None):
            raise TopomapError(
                f"read_cluster's `{name}` must be text or a path, not {type(value).__name__}",
                hint=f"give what `topomap place --{name}` takes, such as the name of the file",
            )
    return find_cluster(MachineOptions(**machine))


@checked
def make_plan(traffic: Traffic | int, cluster: Cluster, **options: Any) -> Plan:
    """Takes the planning options of `topomap place`, as in `threads_per_rank=4` or `pin={0: "n01"}`.

    With a number for `traffic`, that many ranks are bound in order. The batch allocation is not consulted.
    """
    _check_options("make_plan", options, Options)
    wanted = traffic if isinstance(traffic, Traffic) else int(traffic)
    return place(wanted, cluster, Options(**options))


@checked
def write_plan(plan: Plan, folder: StrPath, *, launcher: str | None = None, force: bool = False) -> str | None:
    """Writes the folder of `topomap place`, and returns the shell line that launches it, up to the program.

    The default launcher is the traced one, or else the one on PATH. A plan for an abstract machine has no line.
    """
    return plan_folder.write_plan(plan, folder, launcher=launcher, force=force)


def _check_options(function: str, given: Iterable[str], options: type) -> None:
    check_keywords(function, given, [field.name for field in dataclasses.fields(options)], "option")
