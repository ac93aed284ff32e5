"""How many buffers the eager messages between hosts need: the peak in flight over their mean size (S. Didelot, 2014).

A pool is never advised down. The trace sees a message only until its sender is done, and not while it lies unread.
"""

import math

import numpy as np

from topomap.advise.advice import Advice, NoEvidence
from topomap.advise.eager import default_limit_bytes
from topomap.advise.situation import Situation
from topomap.base.units import counted, format_bytes, format_size

_MARGIN = 1.1

# Each with its default number of buffers.
_OPEN_MPI_TCP = {"OMPI_MCA_btl_tcp_free_list_num": 8}
_UCX = {"UCX_RC_MLX5_RX_QUEUE_LEN": 4095, "UCX_RC_VERBS_RX_QUEUE_LEN": 4095}
_LIBFABRIC = {"FI_OFI_RXM_MSG_RX_SIZE": 128}
# Open MPI adds this many at a time, so a small shortfall costs one allocation.
_NEGLIGIBLE_SLOTS = 32
_MOST_SLOTS = 16384


def advise(situation: Situation) -> Advice:
    bursts, host = situation.timing.bursts, situation.job.host
    pairs = situation.traffic.pairs.take(bursts.pair)
    small = (pairs.bytes > 0) & (pairs.bytes <= pairs.messages * float(default_limit_bytes(situation)))
    eager = small & (host[pairs.src] != host[pairs.dst])
    if not eager.any():
        raise NoEvidence("no pair of ranks on different hosts sends mostly eager messages")
    bursts, pairs = bursts.take(eager), pairs.take(eager)

    # Open MPI's TCP buffers are the sender's, and an RDMA library's are the receiver's.
    owner = pairs.src if situation.open_mpi_over_tcp else pairs.dst
    _, cell = np.unique(owner.astype(np.int64) << 32 | pairs.phase, return_inverse=True)
    peaks_bytes = np.bincount(cell, bursts.peak_bytes_in_flight)
    slots_bytes = np.bincount(cell, pairs.bytes) / np.bincount(cell, pairs.messages)
    worst = int(np.argmax(peaks_bytes / slots_bytes))
    peak_bytes, slot_bytes = float(peaks_bytes[worst]), float(slots_bytes[worst])
    slots = math.ceil(round(peak_bytes / slot_bytes * _MARGIN, 6))
    evidence = (
        f"Rank {owner[cell == worst][0]} has up to {format_bytes(peak_bytes)} of eager messages in flight at once, of "
        f"{format_size(slot_bytes)} on average. With a tenth to spare that takes {counted(slots, 'buffer')}.",
    )
    figures = {"peak_bytes": peak_bytes, "slot_bytes": slot_bytes, "slots": slots}
    pools = _pools(situation)
    settings = {name: str(min(slots, _MOST_SLOTS)) for name, size in pools.items() if slots > size + _NEGLIGIBLE_SLOTS}
    if pools and not settings:
        return Advice("The library's pool of eager buffers is large enough.", evidence, figures)
    return Advice(
        f"A rank needs {counted(slots, 'eager buffer')} of {format_size(slot_bytes)}.", evidence, figures, settings
    )


def _pools(situation: Situation) -> dict[str, int]:
    if situation.open_mpi_over_tcp:
        return _OPEN_MPI_TCP
    if situation.transport != "verbs" or situation.library.name == "other":
        return {}
    return _UCX if situation.library.is_open_mpi else _UCX | _LIBFABRIC
