"""What the ranks of one world tell the planner. native/mpi/renumber/request.c writes it."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from topomap.base.values import ArrayValue, Int32s

# The rank that answered for this one, and the sizes of its objection, its description, and its host's name and
# description, which follow. Only a rank that answered has the last two.
_RECORD = struct.Struct("<5I")


@dataclass(frozen=True, eq=False)
class Roll(ArrayValue):
    """A world whose ranks are all present and have no objection. Ranks are the launcher's."""

    ranks: Sequence[bytes]
    """Each rank's description."""
    hosts: Sequence[bytes]
    """Each host's description, in the order of the hosts' lowest ranks."""
    host_of: Int32s
    """Each rank's index in `hosts`."""
    folder: Path | None = None
    """The world's own directory, where later parts of the interposer find what the planner leaves for them."""

    @classmethod
    def from_request(cls, request: bytes, rank_count: int) -> "Roll":
        """Raises ValueError if the request is damaged."""
        ranks, speakers = [], []
        spoken: dict[int, tuple[bytes, bytes]] = {}
        at = 0
        try:
            for rank in range(rank_count):
                speaker, objection_bytes, own_bytes, name_bytes, host_bytes = _RECORD.unpack_from(request, at)
                at += _RECORD.size + objection_bytes + own_bytes
                ranks.append(request[at - own_bytes : at])
                speakers.append(speaker)
                if speaker == rank:
                    spoken[rank] = (
                        request[at : at + name_bytes],
                        request[at + name_bytes : at + name_bytes + host_bytes],
                    )
                    at += name_bytes + host_bytes
        except struct.error as error:
            raise ValueError("the request is cut short") from error
        if at != len(request) or not spoken.keys() >= set(speakers):
            raise ValueError("the request is damaged")

        # Rank 0 answers for itself, and so does each rank in a container with a network of its own.
        index_of_name: dict[bytes, int] = {}
        hosts: list[bytes] = []
        host_of_speaker = np.zeros(rank_count, np.int32)
        for speaker in dict.fromkeys(speakers):
            name, description = spoken[speaker]
            if name not in index_of_name:
                index_of_name[name] = len(hosts)
                hosts.append(description)
            host_of_speaker[speaker] = index_of_name[name]
        return cls(tuple(ranks), tuple(hosts), host_of_speaker[speakers])
