"""Adds up the events of an OTF2 archive in world ranks. Raises LookupError or ValueError where they fit no rank."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from topomap.trace.readers.otf2.archive import Archive, CollectiveCall, Definitions, Events
from topomap.trace.row_groups import RowGroups
from topomap.trace.tables import NO_ROOT, OPERATIONS, ROOTED_OPERATIONS, Collective, Group, Kind, Pairs, Sizes
from topomap.trace.traffic import Traffic

# MPI_PROC_NULL, MPI_ROOT and OTF2's own markers are small negative numbers, stored without a sign.
_FIRST_MARKER = 1 << 31
_WATCHED_RANKS = 16
_NAMES = {"alltoallw": "alltoallv", "exscan": "scan", "reduce_scatter_block": "reduce_scatter"}
_VARYING = frozenset({"gatherv", "scatterv", "allgatherv", "alltoallv", "alltoallw", "reduce_scatter"})


class _Members(NamedTuple):
    """As in `Group`. Groups are numbered as they turn up."""

    number: int
    ranks: tuple[int, ...]
    first_side: int
    position_of_rank: dict[int, int]


class _Communicator(NamedTuple):
    """As one of its members sees it. `peers` are the positions that its events' ranks stand for."""

    members: _Members
    position: int
    peers: range
    has_world_peers: bool

    def position_of(self, peer: int) -> int:
        return self.members.position_of_rank[peer] if self.has_world_peers else self.peers[peer]


class _CallKey(NamedTuple):
    group: int
    operation: str
    root: int
    bucket: int


def read_archive(archive: Archive) -> Traffic:
    definitions = archive.definitions()
    processes = definitions.process_of_location
    rank_of_process = {processes[location]: rank for rank, location in enumerate(definitions.world)}
    if not rank_of_process:
        raise ValueError("it defines no MPI ranks")
    tally = _Tally(definitions)
    locations = [place for place in processes if processes[place] in rank_of_process]
    stride = math.ceil(len(definitions.world) / _WATCHED_RANKS)
    sampled = {processes[place] for place in definitions.world[::stride] if definitions.neighbourhood_calls}
    watched = {place for place in locations if processes[place] in sampled}
    for location, events in archive.events(locations, watched):
        tally.add(rank_of_process[processes[location]], events)
    return tally.traffic()


class _Tally:
    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._is_score_p = definitions.creator.startswith("Score-P")
        self._groups: dict[tuple[tuple[int, ...], int], _Members] = {}
        self._group_of_comm: dict[int, _Members] = {}
        self._messages: Counter[tuple[Kind, int, int, int]] = Counter()
        self._bytes: Counter[tuple[Kind, int, int, int]] = Counter()
        # Both by position in the group.
        self._calls: dict[_CallKey, Counter[int]] = defaultdict(Counter)
        self._call_bytes: dict[_CallKey, Counter[int]] = defaultdict(Counter)
        self._regions_entered: set[int] = set()
        self._maybe_in_place: set[str] = set()

    def add(self, rank: int, events: Events) -> None:
        self._regions_entered |= events.regions_entered
        for transfer, messages in events.messages.items():
            comm = self._definitions.comm_of_window[transfer.via] if transfer.is_one_sided else transfer.via
            if transfer.peer >= _FIRST_MARKER or (seen := self._communicator(comm, rank)) is None:
                continue
            peer = seen.members.ranks[seen.position_of(transfer.peer)]
            src, dst = (peer, rank) if transfer.is_fetch else (rank, peer)
            key = (Kind.RMA if transfer.is_one_sided else Kind.P2P, src, dst, transfer.bucket)
            self._messages[key] += messages
            self._bytes[key] += events.bytes[transfer]
        for call, times in events.collectives.items():
            if _NAMES.get(call.operation, call.operation) in OPERATIONS:
                self._add_collective(rank, call, times)

    def _communicator(self, comm: int, rank: int) -> _Communicator | None:
        """None for one that is not MPI's, such as that of a GPU's streams."""
        sides = [self._definitions.groups.get(ref) for ref in self._definitions.groups_of_comm[comm]]
        if not (known := [side for side in sides if side]) or len(known) < len(sides):
            return None
        members = self._group((rank,), 0) if known[0].members is None else self._group_of_comm.get(comm)
        if members is None:
            # EZTrace defines a communicator once for each member, and the two sides of one may come in either order.
            lists = sorted(side.members or () for side in known)
            members = self._group_of_comm[comm] = self._group(sum(lists, ()), len(lists[0]) if len(lists) > 1 else 0)
        position, first_side = members.position_of_rank[rank], members.first_side
        peers = range(first_side) if 0 < first_side <= position else range(first_side, len(members.ranks))
        return _Communicator(members, position, peers, known[0].has_world_peers)

    def _group(self, ranks: tuple[int, ...], first_side: int) -> _Members:
        if (ranks, first_side) not in self._groups:
            positions = {rank: position for position, rank in enumerate(ranks)}
            self._groups[ranks, first_side] = _Members(len(self._groups), ranks, first_side, positions)
        return self._groups[ranks, first_side]

    def _add_collective(self, rank: int, call: CollectiveCall, times: int) -> None:
        is_rooted = call.operation in ROOTED_OPERATIONS
        seen = self._communicator(call.comm, rank)
        if seen is None or (is_rooted and call.root >= _FIRST_MARKER):
            return
        root = seen.position_of(call.root) if is_rooted else NO_ROOT
        # Tools disagree on what a root's own sizes mean, and the other members' say it all.
        if root == seen.position or len(seen.members.ranks) == 1:
            return
        # Its sizes fit a Scan in place as well as a smaller one that is not, and the other members' say it all.
        if self._is_score_p and call.operation == "scan" and 2 * seen.position + 1 == len(seen.peers):
            return
        block_bytes = self._block_bytes(call, seen)
        # Members must file a call under one bucket, and with Score-P the last member of an Exscan shows no size.
        is_alike = call.operation not in _VARYING and not seen.members.first_side
        bucket = block_bytes.bit_length() if is_alike and call.operation != "exscan" else -1
        key = _CallKey(seen.members.number, call.operation, root, bucket)
        self._calls[key][seen.position] += times
        self._call_bytes[key][seen.position] += times * block_bytes

    def _block_bytes(self, call: CollectiveCall, seen: _Communicator) -> int:
        """One member's bytes for one receiver. Score-P gives totals over all receivers, and EZTrace mostly does not."""
        peers = len(seen.peers)
        match call.operation:
            case "bcast" | "scatter" | "scatterv":
                return call.received_bytes
            case "reduce" | "gather" | "gatherv":
                return call.sent_bytes
            case "reduce_scatter" if self._is_score_p:
                return self._share(call.operation, call.received_bytes, seen)
            case "reduce_scatter":
                return call.received_bytes // peers
            case "alltoallv" | "alltoallw":
                return call.sent_bytes // peers
            case "scan" if self._is_score_p:
                in_place = call.sent_bytes * seen.position == call.received_bytes * (peers - seen.position - 1)
                return (call.sent_bytes + call.received_bytes) // (peers - 1 if in_place else peers + 1)
            case "exscan" if self._is_score_p:
                return call.sent_bytes // max(peers - seen.position - 1, 1)
        return self._share(call.operation, call.sent_bytes, seen) if self._is_score_p else call.sent_bytes

    def _share(self, operation: str, total_bytes: int, seen: _Communicator) -> int:
        """A total has a block for each member, or one fewer if the call was in place, which no record says.

        Where both divide it, whole 4-byte elements decide, and then a power of two, unless so few members make that
        a likely accident.
        """
        peers = len(seen.peers)
        divisors = (peers,) if seen.members.first_side else (peers, peers - 1)
        blocks = [total_bytes // divisor for divisor in divisors if total_bytes % divisor == 0]
        blocks = [block for block in blocks if block % 4 == 0] or blocks or [total_bytes // peers]
        if len(set(blocks)) > 1:
            self._maybe_in_place.add(operation)
        return max(blocks, key=lambda block: peers > 4 and block.bit_count() == 1)

    def _pairs(self) -> tuple[Pairs, Sizes]:
        rows = sorted((*key, messages, self._bytes[key]) for key, messages in self._messages.items())
        kind, src, dst, bucket, messages, volume = np.array(rows, np.int64).reshape(-1, 6).T
        same = RowGroups(kind, src, dst)
        kind, src, dst = same.keys()
        pairs = Pairs.of(src, dst, same.sum(volume), same.sum(messages), kind)
        return pairs, Sizes(same.group_of_row, bucket.astype(np.uint8), messages, volume)

    def traffic(self) -> Traffic:
        pairs, sizes = self._pairs()
        groups = list(self._groups.values())
        used = {group: number for number, group in enumerate(sorted({key.group for key in self._calls}))}
        return Traffic(
            ranks=len(self._definitions.world),
            pairs=pairs,
            sizes=sizes,
            groups=tuple(Group(np.array(groups[group].ranks), groups[group].first_side) for group in used),
            collectives=tuple(self._collective(key, groups[key.group], used[key.group]) for key in sorted(self._calls)),
            notes=tuple(self._notes()),
        )

    def _collective(self, key: _CallKey, members: _Members, group: int) -> Collective:
        sent = self._call_bytes[key]
        volume = [max(sent.values())] if key.bucket >= 0 else [sent[member] for member in range(len(members.ranks))]
        operation = _NAMES.get(key.operation, key.operation)
        return Collective(operation, group, key.root, 0, max(self._calls[key].values()), np.array(volume, np.int64))

    def _notes(self) -> Iterator[str]:
        if any(key.operation in ("alltoallv", "alltoallw") for key in self._calls):
            yield "OTF2 holds only each rank's total for an Alltoallv, so it is spread evenly over all ranks."
        if doubtful := ", ".join(sorted(self._maybe_in_place)):
            yield f"Score-P does not mark calls in place, so the sizes of {doubtful} may be off by one member's share."
        defined = self._definitions.neighbourhood_calls
        no_peers = "OTF2 holds no peers for neighbourhood collectives."
        if called := sorted({defined[region] for region in self._regions_entered & defined.keys()}):
            yield f"The traffic of {', '.join(called)} is missing: {no_peers} topomap trace records them."
        elif defined and self._is_score_p and len(self._definitions.world) > _WATCHED_RANKS:
            yield f"{no_peers} A sample of the ranks called none."
        if not self._is_score_p:
            yield "EZTrace leaves out one-sided and neighbourhood traffic, and gives wrong peers on intercommunicators."
