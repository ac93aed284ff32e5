"""What the wrapper will do to the ranks' environment under a plan, and why."""

from dataclasses import dataclass

import numpy as np

from topomap.base.indexes import format_list
from topomap.base.summary import Grid, Summary
from topomap.base.units import counted
from topomap.launch.environment import gpu_list, planned_variables
from topomap.launch.gpu_access import with_gpu_default
from topomap.launch.job import Job
from topomap.launch.options import LaunchOptions
from topomap.place.nic_choice import exclusions
from topomap.place.plan import Plan
from topomap.system.environment import Action, Variable
from topomap.system.mpi.settings import inherited_settings, nic_settings

_HOW = {"set": "set", "unset": "removed", "prepend": "put first", "default": "unless inherited"}
_SHOWN_VALUES = 4
_SHOWN_CHARACTERS = 60


@dataclass(frozen=True)
class PlannedVariable:
    """A `Variable`, and the ranks that get it as a list such as `0-3,8`."""

    name: str
    value: str
    action: Action
    unless: tuple[str, ...]
    reason: str
    ranks: str


def planned_settings(plan: Plan, options: LaunchOptions) -> list[PlannedVariable]:
    """Those of one name stand together."""
    if plan.cluster.abstract:
        return []
    job = Job(plan)
    options = with_gpu_default(options, job, hide=False)
    by_name: dict[str, dict[Variable, list[int]]] = {}
    for position, (resources, variables) in enumerate(zip(job.resources, planned_variables(job, options), strict=True)):
        gpus, fixed = gpu_list(resources, options.gpu_visibility), options.gpu_visibility in ("own", "all")
        reason = "the GPUs that the rank sees, which the wrapper names as the job does"
        visible = (
            [Variable(gpus.variable, ",".join(map(str, gpus.visible)), reason=reason)]
            if gpus.variable and fixed
            else []
        )
        for variable in dict.fromkeys((*variables, *visible)):
            by_name.setdefault(variable.name, {}).setdefault(variable, []).append(position)
    return [
        PlannedVariable(name, entry.value, entry.action, entry.unless, entry.reason, _ranks(job, positions))
        for name, by_variable in by_name.items()
        for entry, positions in by_variable.items()
    ]


def summarise_settings(plan: Plan, options: LaunchOptions) -> Summary:
    if plan.cluster.abstract:
        return []
    by_name: dict[str, list[PlannedVariable]] = {}
    for setting in planned_settings(plan, options):
        by_name.setdefault(setting.name, []).append(setting)
    rows = tuple(row for settings in by_name.values() for row in _rows(settings))
    header = ("variable", "value", "ranks", "how", "why")
    summary: Summary = [Grid("Variables", header, rows, labels=len(header)) if rows else "No variables are set."]
    if words := exclusions([nic for node in plan.cluster.types for nic in node.nics if nic.active]):
        summary.append(f"The plan leaves out {words}.")
    if inherited := inherited_settings(nic_settings()):
        summary.append(f"Inherited here, and left alone: {' '.join(map('='.join, inherited.items()))}")
    return summary


def _ranks(job: Job, positions: list[int]) -> str:
    return format_list(np.flatnonzero(np.isin(job.resource_index, positions)).tolist())


def _rows(settings: list[PlannedVariable]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [
        (entry.name, _short(entry.value), _short(entry.ranks), _HOW[entry.action], entry.reason)
        for entry in settings[:_SHOWN_VALUES]
    ]
    if more := len(settings) - len(rows):
        rows.append((settings[0].name, f"{counted(more, 'more value')}, in --json", "", "", ""))
    return rows


def _short(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 3] + "..."
