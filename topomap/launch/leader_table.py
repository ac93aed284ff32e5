"""Leaders for a job that has a roll call and no plan. native/mpi/runtime/leader_table.c is the ranks' side."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from topomap.base.files import StrPath, text_or_empty
from topomap.base.values import Int32s
from topomap.launch.renumbering.folder import WORLD_NAME, WORLDS
from topomap.model.groups import locations
from topomap.place.plan import Plan

LEADER_VARIABLES = {"TOPOMAP_LEADERS": "1"}
"""Ranks that have these, beside a roll call's, look for a table."""

LEAST_ROOTED_BYTES = 64 << 10
"""Such ranks leave a smaller broadcast or reduction to the library."""

_TAG = b"lead  1\n"
_TABLE, _STARTED, _CALLS = "leaders", "leaders-started", "leaders-calls"


@dataclass(frozen=True)
class LeaderUse:
    """`led_calls` of rank 0's blocking collective `calls` went through leaders. Both are 0 if the job ended early."""

    led_calls: int = 0
    calls: int = 0


def write_leader_table(world_folder: Path, plan: Plan, new_rank: Int32s) -> None:
    """`plan` is by the program's ranks, and `new_rank` by the launcher's. Ranks pass over a table that is cut short."""
    _, host = np.unique(plan.host, return_inverse=True)
    location = np.zeros(plan.ranks, np.int64)
    location[host] = np.unique(locations(plan.tree)[plan.slot], return_inverse=True)[1]
    (world_folder / _TABLE).write_bytes(_TAG + np.r_[host[new_rank], location].astype("<i4").tobytes())


def leader_use(roll_folder: StrPath, ranks: int | None = None) -> LeaderUse | None:
    """For when the line has ended: the sum over its jobs of this size, or of any. None if none of them had leaders."""
    worlds = [started.parent for started in Path(roll_folder, WORLDS).glob(f"*/{_STARTED}")]
    own = [each for each in worlds if (name := WORLD_NAME.fullmatch(each.name)) and ranks in (None, int(name["ranks"]))]
    reports = [found for each in own if (found := re.fullmatch(r"(\d+) (\d+)", text_or_empty(each / _CALLS)))]
    return LeaderUse(*(sum(int(report[column]) for report in reports) for column in (1, 2))) if own else None
