"""Non-uniform I/O access: brings the ranks that use the network most next to a NIC, and gives each rank its NIC.

Only exchanges that are free in the slot tree are used. Hosts are settled one after the other, so that a rank can take
the rail, meaning the same NIC of its own host, that its heaviest partners on earlier hosts have taken.
"""

import collections
import itertools
from dataclasses import dataclass

import numpy as np

from topomap.base.values import Bools, Floats, Int32s
from topomap.model.costs import SAME_COST
from topomap.place.engines.problem import Problem
from topomap.place.evaluate import off_host_bytes
from topomap.place.slots.assembly import Slots
from topomap.place.slots.layout import Layout
from topomap.place.slots.symmetry import Symmetry

NO_NIC = -1

# A pair on different rails makes one far transfer, which costs about this fraction of a near one more.
_RAIL_BONUS = 0.1

# When the default order is otherwise as good as any, a host is rearranged only to save this much of its NIC's time.
_WORTH_REARRANGING = 0.01

_FEW_PLACES = 4


@dataclass(frozen=True, eq=False)
class _Access:
    """How the slots of a layout reach its NICs: which are nearest, the costs through those, and the free exchanges."""

    nearest: Bools
    send: Floats
    receive: Floats
    exchanges: list[Int32s]


def settle_nics(problem: Problem, slots: Slots, slot: Int32s, *, reluctant: bool) -> tuple[Int32s, Int32s]:
    """Rearranges ranks within their hosts. Returns the new slot of each rank, and each slot's NIC or NO_NIC."""
    nic = np.full(len(slot), NO_NIC, np.int32)
    accesses = {layout: _access(layout) for layout in dict.fromkeys(slots.layouts) if layout.resources.nics}
    if not accesses:
        return slot, nic
    occupant = np.argsort(slot).astype(np.int32)
    sent, received = off_host_bytes(problem, slot, slots.host_of_slot)
    rails = _Rails(problem, slots, slot) if any(access.nearest.shape[1] > 1 for access in accesses.values()) else None
    for host, layout in enumerate(slots.layouts):
        if access := accesses.get(layout):
            span = slots.of_host(host)
            ranks = occupant[span].copy()
            nics = access.nearest.shape[1]
            pull = rails.pull(span, nics) if rails else np.zeros((len(ranks), nics))
            order = _rearrange(access, ranks, sent[ranks], received[ranks], pull, reluctant)
            occupant[span] = ranks = ranks[order]
            nic[span] = _balance(access.nearest, sent[ranks] + received[ranks], pull[order])
            if rails:
                rails.taken[ranks] = nic[span]
    return np.argsort(occupant).astype(np.int32), nic


class _Rails:
    """The flows between hosts, sorted by the slot that one end held before any host was rearranged."""

    def __init__(self, problem: Problem, slots: Slots, slot: Int32s) -> None:
        flows, host = problem.flows, slots.host_of_slot[slot]
        crossing = host[flows.src] != host[flows.dst]
        src, dst = flows.src[crossing], flows.dst[crossing]
        own_slot = slot[np.r_[src, dst]]
        order = np.argsort(own_slot)
        self._slot, self._peer = own_slot[order], np.r_[dst, src][order]
        self._bytes = np.tile(flows.bytes[crossing], 2)[order]
        self.taken = np.full(flows.ranks, NO_NIC, np.int32)

    def pull(self, span: slice, nics: int) -> Floats:
        """The bytes between the rank of each slot and the ranks that have already taken each rail."""
        rows = slice(*np.searchsorted(self._slot, np.array([span.start, span.stop], self._slot.dtype)))
        rail = self.taken[self._peer[rows]]
        known = (rail != NO_NIC) & (rail < nics)
        cells = (self._slot[rows][known] - span.start) * nics + rail[known]
        totals = np.bincount(cells, self._bytes[rows][known], (span.stop - span.start) * nics)
        return totals.astype(float).reshape(-1, nics)


def _access(layout: Layout) -> _Access:
    both = layout.send_costs + layout.receive_costs
    best = (np.arange(len(both)), both.argmin(axis=1))
    nearest = both <= both[best][:, None] * (1 + 1e-9)
    send, receive = layout.send_costs[best], layout.receive_costs[best]
    traits = np.c_[send, receive, nearest]
    exchanges = [rows for rows in Symmetry(layout.tree).exchangeable() if np.ptp(traits[rows], axis=0).any()]
    return _Access(nearest, send / send.min(), receive / send.min(), exchanges)


def _rearrange(access: _Access, ranks: Int32s, sent: Floats, received: Floats, pull: Floats, reluctant: bool) -> Int32s:
    """For each slot, the position of the rank that should move there."""
    start = np.arange(len(ranks), dtype=np.int32)
    if not access.exchanges:
        return start
    # A node's lowest rank leads it in hierarchical collectives, so it counts as one more rank of average traffic.
    leader = (ranks == ranks.min()) * (0 if reluctant else 1 + np.mean(sent + received) / 2)
    demand = np.c_[sent + leader, received + leader, pull]
    price = np.c_[access.send, access.receive, -_RAIL_BONUS * access.nearest]
    order = start.copy()
    for rows in access.exchanges:
        costs = demand[order[rows]].sum(axis=1) @ price[rows].mean(axis=1).T
        places = _cheapest_places(costs)
        if costs[:, places].trace() < costs.trace() * (1 - 1e-9):
            order[rows[places]] = order[rows]
    worthwhile = (demand[order] * price).sum() < (demand * price).sum() * (1 - _WORTH_REARRANGING)
    return order if worthwhile or not reluctant else start


def _cheapest_places(costs: Floats) -> Int32s:
    """The column for each row. Trying every order of a few takes less time than importing SciPy's solver."""
    if len(costs) <= _FEW_PLACES:
        orders = np.array(list(itertools.permutations(range(len(costs)))), np.int32)
        return np.asarray(orders[costs[np.arange(len(costs)), orders].sum(axis=1).argmin()])
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(costs)[1].astype(np.int32)


def _balance(nearest: Bools, traffic: Floats, pull: Floats) -> list[int]:
    """Gives each slot one of its nearest NICs: its partners' rail while that has room, else the least loaded."""
    if nearest.sum() == len(nearest):
        only: list[int] = nearest.argmax(axis=1).tolist()
        return only
    weights = traffic + 1  # so that silent ranks are spread too
    fair = (weights @ (nearest / nearest.sum(axis=1, keepdims=True)) * SAME_COST).tolist()
    load: collections.defaultdict[int, float] = collections.defaultdict(float)
    chosen = [0] * len(nearest)
    rows = list(zip(nearest.tolist(), weights.tolist(), pull.tolist(), strict=True))
    for slot in np.lexsort((-weights, nearest.sum(axis=1))).tolist():
        near, weight, pulls = rows[slot]
        _, _, chosen[slot] = min(
            (-pulls[nic] * (load[nic] + weight <= fair[nic]), load[nic], nic) for nic, ok in enumerate(near) if ok
        )
        load[chosen[slot]] += weight
    return chosen
