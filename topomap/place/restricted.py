"""Orders in which rank 0 stays and every other rank keeps to the slots of its own kind.

The search knows only of ranks that must end below a vertex of the tree. So it is asked several times: with all ranks
free, for one kind while the others stay, for each kind as a job of its own, or for whole hosts.
"""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from topomap.base.values import Bools, Int32s, Int64s
from topomap.machine.described import numbered
from topomap.model.target import Target, target_on_hosts
from topomap.model.tree import pruned
from topomap.place.engines.problem import Problem
from topomap.place.options import PlanOptions
from topomap.place.slots.symmetry import Symmetry
from topomap.place.solve import solve
from topomap.trace.collectives import AllToAll
from topomap.trace.flows import Flows

# If this share of the ranks is of one kind, little is lost by searching freely and then putting the others back.
_NEARLY_ALL = 0.9
# Up to this many ranks, putting back even one may spoil much of the gain.
_FEW_RANKS = 1024
_MAX_ROUNDS = 8
_MAX_SWEEPS = 3
# Moving ranks for less than this is not worth another sweep.
_CLEARLY_CHEAPER = 0.999


class _Overdue(Exception):
    """Ends a search that is still not done long after its time."""


@dataclass(frozen=True, eq=False)
class Restricted:
    """`start` is the order as launched, and `kind` is by rank. The times are on the clock of `time.monotonic`.

    At `deadline` a search does only what a result still needs. At `last_moment` it is given up, and finds nothing.
    """

    flows: Flows
    target: Target
    start: Int32s
    kind: Int32s
    options: PlanOptions
    deadline: float
    last_moment: float

    def orders(self) -> Iterator[Int32s]:
        """Candidates, of which any may be worse than `start`."""
        small, best = self.flows.ranks <= _FEW_RANKS, self.start
        if small or np.bincount(self.kind).max() >= _NEARLY_ALL * self.flows.ranks:
            free = self._solve(None, share=0.5 if small else 1)
            turned = self._turned(free)
            yield (order := self._put_back(turned))
            if not small or np.array_equal(order, turned):
                return
            best = min(best, order, key=self._cost)
        elif (order := self._kinds_apart()) is not self.start:
            yield order
            best = min(best, order, key=self._cost)
        yield from self._kind_by_kind(best)

    def block_order(self) -> Iterator[Int32s]:
        """For a job that was launched otherwise. The search goes by cost, and may miss that it is faster."""
        host = self.target.host_of_slot[self.start]
        if self.flows.ranks <= _FEW_RANKS and np.count_nonzero(np.diff(host)) >= len(self.target.host_slots):
            yield self._put_back(self._turned(self.target.default_order))

    def ascending_orders(self, keeps_order: Bools) -> Iterator[Int32s]:
        """As `orders`, but on the hosts in `keeps_order` the new ranks ascend as the launched ones do."""
        if len(self.target.host_slots) < 2:
            return
        best = self.start
        if self.target.hosts.network.routes.host_groups > 1:
            for order in self._host_by_host():
                yield order
                best = min(best, order, key=self._cost)
        for order in self._kind_by_kind(best):
            yield self._ascending(order, best, keeps_order)

    def _kind_by_kind(self, order: Int32s) -> Iterator[Int32s]:
        """With all other ranks held to their slots, those of one kind can only fill the slots that they came from.

        The rounds are repeated until each has been tried on the latest order, or the time is up.
        """
        rounds, cost, best = self._rounds(), self._cost(order), order
        untried = len(rounds)
        for done, (ranks, vertices) in enumerate(rounds * _MAX_SWEEPS):
            # The first round of a small job is quick, and may be its only search.
            if not untried or (time.monotonic() > self.deadline and (done or self.flows.ranks > _FEW_RANKS)):
                break
            within = self.target.tree.leaves[best]
            within[ranks] = vertices
            found = self._solve(within, share=1 / untried)
            if (found_cost := self._cost(found)) < cost * _CLEARLY_CHEAPER:
                best, cost, untried = found, found_cost, len(rounds)
            untried -= 1
        if best is not order:
            yield best

    def _kinds_apart(self) -> Int32s:
        """The largest kinds that span hosts, each matched to its own slots by its own flows.

        Without ranks that are held in place, the matcher can use a program's grid, and is far quicker.
        """
        order, sizes = self.start, np.bincount(self.kind)
        for kind in np.argsort(-sizes, kind="stable")[:_MAX_ROUNDS].tolist():
            ranks = np.flatnonzero(self.kind == kind)
            slots = np.sort(self.start[ranks])
            if len(np.unique(self.target.host_of_slot[slots])) > 1:
                number = np.full(self.flows.ranks, -1, np.int32)
                number[ranks] = np.arange(len(ranks))
                problem = Problem(_between_groups(self.flows, number), pruned(self.target.tree, slots))
                with contextlib.suppress(_Overdue):
                    found = problem.match(self._limited(len(ranks) / sizes.sum()), self._watch)
                    order = order.copy()
                    order[ranks] = slots[found]
                sizes[kind] = 0
        return order if order is self.start else self._put_back(order)

    def _rounds(self) -> list[tuple[Int64s, Int32s]]:
        """The ranks to free in each search, most first, with the vertex that each must stay below.

        Kinds that lie on one host each can be searched together, one from each host.
        """
        by_kind = 1 + np.argsort(self.kind[1:], kind="stable")
        _, starts, sizes = np.unique(self.kind[by_kind], return_index=True, return_counts=True)
        host = self.target.host_of_slot[self.start]
        rounds: dict[tuple[bool, int], list[Int64s]] = {}
        turns = np.zeros(len(self.target.host_slots), int)
        for first, size in zip(starts[sizes > 1].tolist(), sizes[sizes > 1].tolist(), strict=True):
            ranks = by_kind[first : first + size]
            local = bool((host[ranks] == host[ranks[0]]).all())
            turns[host[ranks[0]]] += local
            rounds.setdefault((local, int(turns[host[ranks[0]]]) if local else first), []).append(ranks)
        joined = [(np.concatenate(kinds), local) for (local, _), kinds in rounds.items()]
        largest = sorted(joined, key=lambda entry: -len(entry[0]))[:_MAX_ROUNDS]
        return [(ranks, self.target.host_vertices[host[ranks]] * local) for ranks, local in largest]

    def _host_by_host(self) -> Iterator[Int32s]:
        """Each host's ranks move together, to a host whose ranks are of the same kinds in the same order."""
        target, host = self.target, self.target.host_of_slot[self.start]
        members = np.split(np.argsort(host, kind="stable"), np.cumsum(np.bincount(host))[:-1])
        single = {slots: dataclasses.replace(slots, cpu_sets=slots.cpu_sets[:1]) for slots in set(target.host_slots)}
        coarse = target_on_hosts(target.hosts, [single[slots] for slots in target.host_slots], priced_as=target)
        # As a rank of the coarse problem, the host of rank 0 must come first.
        first = np.argsort([ranks[0] for ranks in members])
        hosts = Restricted(
            _between_groups(self.flows, np.argsort(first).astype(np.int32)[host]),
            coarse,
            coarse.default_order[first],
            numbered(self.kind[members[each]].tobytes() for each in first)[1],
            self.options,
            (time.monotonic() + self.deadline) / 2,
            self.last_moment,
        )
        for moved in hosts.orders():
            order = np.empty_like(self.start)
            for old, new in zip(first.tolist(), coarse.host_of_slot[moved].tolist(), strict=True):
                order[members[old]] = self.start[members[new]]
            yield order

    def _turned(self, order: Int32s) -> Int32s:
        """An order of the same cost, with rank 0 as near to its own slot as the machine's symmetry allows."""
        return Symmetry(self.target.tree).bring(order, rank=0, vertex=int(self.target.tree.leaves[self.start[0]]))

    def _put_back(self, order: Int32s) -> Int32s:
        """Ranks on slots of another kind go to the slots of their own that are left, in the order of the slots."""
        kind = self.kind.copy()
        kind[0] = -1
        kind_of_slot = np.empty_like(kind)
        kind_of_slot[self.start] = kind
        astray = np.flatnonzero(kind_of_slot[order] != kind)
        slots, mended = order[astray], order.copy()
        mended[astray[np.lexsort((slots, kind[astray]))]] = slots[np.lexsort((slots, kind_of_slot[slots]))]
        return mended

    def _ascending(self, order: Int32s, sound: Int32s, keeps_order: Bools) -> Int32s:
        """Takes back the cycles of moves, from `sound` to `order`, that leave a host's ranks out of order."""
        host = self.target.host_of_slot[self.start]
        slots = self.start[np.argsort(host, kind="stable")]
        host = np.sort(host)
        judged = (host[1:] == host[:-1]) & keeps_order[host[1:]]
        cycle = _cycles(np.argsort(sound)[order])
        while True:
            ranks = np.argsort(order)[slots]
            wrong = judged & (ranks[1:] < ranks[:-1])
            if not wrong.any():
                return order
            order = np.where(np.isin(cycle, cycle[np.r_[ranks[1:][wrong], ranks[:-1][wrong]]]), sound, order)

    def _solve(self, within: Int32s | None, share: float) -> Int32s:
        try:
            return solve(self.flows, self.target, self._limited(share), within, self._watch)
        except _Overdue:
            return self.start

    def _limited(self, share: float) -> PlanOptions:
        """With this share of the time that is left."""
        return dataclasses.replace(self.options, time_limit=max((self.deadline - time.monotonic()) * share, 1e-6))

    def _watch(self, task: str, fraction: float) -> None:
        if fraction < 1 and time.monotonic() > self.last_moment:
            raise _Overdue

    def _cost(self, order: Int32s) -> float:
        return self.target.score(self.flows, order).cost


def _cycles(permutation: Int64s) -> Int64s:
    """The lowest member of each item's cycle."""
    lowest = np.arange(len(permutation))
    for _ in range(len(permutation).bit_length()):
        lowest, permutation = np.minimum(lowest, lowest[permutation]), permutation[permutation]
    return lowest


def _between_groups(flows: Flows, group: Int32s) -> Flows:
    """The flows between groups of ranks, without the ranks whose group is -1.

    An all-to-all is taken to be spread evenly over the groups that it reaches.
    """
    count = int(group.max()) + 1
    src, dst = group[flows.src], group[flows.dst]
    apart = (src != dst) & (src >= 0) & (dst >= 0)
    pairs, row = np.unique(src[apart].astype(np.int64) * count + dst[apart], return_inverse=True)
    exchanges = []
    for exchange in flows.all_to_alls:
        reached = group[exchange.members]
        if len(members := np.unique(reached[reached >= 0])) > 1:
            scale = (np.count_nonzero(reached >= 0) / len(members)) ** 2
            exchanges.append(AllToAll(members, exchange.bytes * scale, exchange.messages * scale))
    return Flows(
        count,
        *np.divmod(pairs, count),
        np.bincount(row, flows.bytes[apart]).astype(float),
        None if flows.messages is None else np.bincount(row, flows.messages[apart]).astype(float),
        tuple(exchanges),
    )
