"""Where the ranks' time went, and how unevenly they worked."""

from dataclasses import dataclass

import numpy as np

from topomap.base.values import Floats
from topomap.trace.tables import Call, Timing
from topomap.trace.traffic import Traffic

_COMMUNICATING = [call for call in Call if call not in (Call.IO, Call.SETUP)]
_WAITING = [Call.RECEIVE, Call.WAIT, Call.COLLECTIVE]
# A rank whose extra work takes this share of the run holds the others up noticeably.
_NOTABLE_DELAY = 0.05


@dataclass(frozen=True)
class Balance:
    """Shares are of all ranks' wall time together. A rank waits in receives, in Wait and Test, and in collectives.

    `imbalance` is how much longer than the mean the `slowest_rank` spent outside MPI: 0.25 is a quarter longer.
    `delay_s` is the same in seconds.
    """

    wall_s: float
    mpi_share: float
    waiting_share: float
    imbalance: float
    slowest_rank: int
    delay_s: float = 0

    @property
    def delay_share(self) -> float:
        """The share of the run that the slowest rank's extra work takes."""
        return self.delay_s / self.wall_s

    @property
    def uneven(self) -> bool:
        return self.delay_share >= _NOTABLE_DELAY


def balance_of(traffic: Traffic) -> Balance | None:
    """None for traffic without timing. Ranks that a partial trace lacks are left out."""
    if traffic.timing is None or not (wall_s := traffic.timing.wall_s(traffic.ranks)).any():
        return None
    mpi_s = mpi_seconds(traffic.timing, traffic.ranks)
    outside_s = np.maximum(wall_s - mpi_s.sum(axis=1), 0)
    return Balance(
        wall_s=float(wall_s.max()),
        mpi_share=float(mpi_s.sum() / wall_s.sum()),
        waiting_share=float(mpi_s[:, _WAITING].sum() / wall_s.sum()),
        imbalance=float(outside_s.max() / outside_s[wall_s > 0].mean() - 1) if outside_s.any() else 0,
        slowest_rank=int(outside_s.argmax()),
        delay_s=float(outside_s.max() - outside_s[wall_s > 0].mean()),
    )


def communication_s(timing: Timing, ranks: int) -> Floats:
    """Each rank's time in calls that move messages or wait for them."""
    return np.asarray(mpi_seconds(timing, ranks)[:, _COMMUNICATING].sum(axis=1))


def mpi_seconds(timing: Timing, ranks: int) -> Floats:
    """Threads that are in MPI together add up to more than the wall time, and are scaled down to it."""
    mpi_s, wall_s = timing.mpi_s(ranks), timing.wall_s(ranks)
    total_s = mpi_s.sum(axis=1)
    return np.asarray(mpi_s * np.divide(wall_s, total_s, out=np.ones(ranks), where=total_s > wall_s)[:, None])
