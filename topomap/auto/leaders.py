"""Whether a job under `topomap auto --tune` gets leaders, which the planner decides for the hosts that it got."""

import contextlib

from topomap.advise import leaders
from topomap.advise.inputs import AdviceInputs, NoEvidence
from topomap.base.errors import TopomapError
from topomap.base.values import Int32s
from topomap.launch.leader_table import LEAST_ROOTED_BYTES, write_leader_table
from topomap.launch.renumbering.roll import Roll
from topomap.place.plan import Plan
from topomap.system.mpi.detection import identify
from topomap.trace.traffic import Traffic


def has_calls_for_leaders(traffic: Traffic) -> bool:
    """Without these, no hosts could make leaders pay."""
    return any(leaders.is_priced(traffic, call, LEAST_ROOTED_BYTES) for call in traffic.collectives)


def offer_leaders(roll: Roll, traffic: Traffic, plan: Plan, new_rank: Int32s, *, apply: bool = True) -> bool:
    """Whether leaders would pay. If so, and with `apply`, the world's ranks find them once they have their answer.

    `plan` is by the program's ranks, and `new_rank` has the program's rank for each of the launcher's.
    """
    # Leaders reduce into their own memory, which a library may not be able to combine with a GPU's.
    if any(node.gpus for node in plan.cluster.types):
        return False
    with contextlib.suppress(NoEvidence, TopomapError, OSError):
        inputs = AdviceInputs(traffic, plan, identify(traffic.mpi_library))
        pays = leaders.advise(inputs, LEAST_ROOTED_BYTES).changes_something
        if pays and apply and roll.folder:
            write_leader_table(roll.folder, plan, new_rank)
        return pays
    return False
