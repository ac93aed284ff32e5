"""Advice on eager messages, which go to another host at once and not after a round trip to ask the receiver."""

import math

import numpy as np

from topomap.advise.inputs import (
    LONG_ROUND_TRIP_S,
    PROBE_NETWORK,
    RECORD_TCP,
    WORTHWHILE,
    Advice,
    AdviceInputs,
    NoEvidence,
)
from topomap.base.units import counted, format_bytes, format_seconds, format_size

# Open MPI's limit includes its header.
_HEADER_BYTES = 128
_OPEN_MPI_TCP_BYTES = (64 << 10) - 56
# These two are libfabric's defaults. UCX works its own out, and is taken to be alike.
_OTHER_TCP_BYTES = 128 << 10
_RDMA_BYTES = 16 << 10
# A receiver must hold every eager message that comes early.
_LARGEST_BYTES = 4 << 20
_LEAST_SHARE_OF_TRANSFER = 0.1


def default_limit_bytes(inputs: AdviceInputs) -> int:
    """The largest message that goes at once."""
    if inputs.transport != "tcp":
        return _RDMA_BYTES
    return _OPEN_MPI_TCP_BYTES if inputs.library.is_open_mpi else _OTHER_TCP_BYTES


def advise_limit(inputs: AdviceInputs) -> Advice:
    """The size up to which a message between hosts is sent at once, and not after a round trip to ask the receiver."""
    messages, present_bytes = inputs.between_hosts, default_limit_bytes(inputs)
    messages = messages.take(messages.size_bytes > present_bytes)
    if not len(messages):
        evidence = f"No message between hosts is larger than {format_size(present_bytes)}."
        return Advice("Keep the eager limit.", (evidence,), {"present_limit_bytes": present_bytes})
    rtt_s = np.nan_to_num(inputs.round_trip_s(messages.src, messages.dst))
    if not rtt_s.any():
        raise NoEvidence(f"the round trips between the plan's hosts are unknown; {RECORD_TCP}, or {PROBE_NETWORK}")
    if not inputs.open_mpi_over_tcp and rtt_s.max() < LONG_ROUND_TRIP_S:
        raise NoEvidence("the links are short, and nothing here measures better than the library's own limit does")

    # An eager message takes one rail, and so loses what the others would have carried.
    first_weight = np.array([max(share.binding.nic_weights, default=1) for share in inputs.job.resources])
    least_share = np.maximum(1 / first_weight[inputs.job.resource_index[messages.src]] - 1, _LEAST_SHARE_OF_TRANSFER)
    transfer_s = messages.size_bytes * inputs.seconds_per_byte(messages.src, messages.dst)
    gains = (rtt_s >= least_share * transfer_s) & (messages.size_bytes < _LARGEST_BYTES)
    waited_s = np.bincount(messages.src, messages.count * rtt_s * gains)
    rank = int(waited_s.argmax())
    figures = {
        "present_limit_bytes": present_bytes,
        "round_trip_s": float(rtt_s.max()),
        "waited_s": waited_s.max().item(),
    }
    if not gains.any():
        evidence = (
            f"The messages above {format_size(present_bytes)} are too large for a round trip of "
            f"{format_seconds(rtt_s.max())} to matter, or for a receiver to hold."
        )
        return Advice("Keep the eager limit.", (evidence,), figures)

    own = gains & (messages.src == rank)
    account = (
        f"Rank {rank} sends {counted(round(messages.count[own].sum()), 'message')} of up to "
        f"{format_size(messages.size_bytes[own].max())} to other hosts. Above about {format_size(present_bytes)}, "
        f"each first waits for a round trip of up to {format_seconds(rtt_s[own].max())}.",
        f"That adds up to {format_seconds(waited_s[rank])}"
        + (f" in a run of {format_seconds(inputs.wall_s)}" if inputs.wall_s else "")
        + ", less where the waits overlap.",
    )
    if waited_s[rank] < WORTHWHILE * (inputs.wall_s or 0):
        return Advice("Keep the eager limit.", account, figures)
    limit_bytes = (1 << int(messages.size_bytes[gains].max()).bit_length()) + _HEADER_BYTES
    return Advice(
        f"Raise the eager limit to {format_size(limit_bytes)}.",
        (*account, "A receiver that falls behind has to hold these messages in memory."),
        figures | {"limit_bytes": limit_bytes},
        _settings(inputs, str(limit_bytes)),
    )


def _settings(inputs: AdviceInputs, limit: str) -> dict[str, str]:
    if inputs.open_mpi_over_tcp:
        return {"OMPI_MCA_btl_tcp_eager_limit": limit, "OMPI_MCA_btl_tcp_max_send_size": limit}
    if inputs.library.name == "other" or inputs.transport == "other":
        return {}
    # Up to this limit libfabric sends a message in pieces, without asking first.
    return {"UCX_RNDV_THRESH": limit} | ({} if inputs.library.is_open_mpi else {"FI_OFI_RXM_SAR_LIMIT": limit})


_MARGIN = 1.1

# Each with its default number of buffers.
_OPEN_MPI_TCP = {"OMPI_MCA_btl_tcp_free_list_num": 8}
_UCX = {"UCX_RC_MLX5_RX_QUEUE_LEN": 4095, "UCX_RC_VERBS_RX_QUEUE_LEN": 4095}
_LIBFABRIC = {"FI_OFI_RXM_MSG_RX_SIZE": 128}
# Open MPI adds this many at a time, so a small shortfall costs one allocation.
_NEGLIGIBLE_SLOTS = 32
_MOST_SLOTS = 16384


def advise_buffers(inputs: AdviceInputs) -> Advice:
    """How many buffers the eager messages between hosts need: the peak in flight over their mean size (S. Didelot, 2014).

    A pool is never advised down. The trace sees a message only until its sender is done, and not while it lies unread.
    """
    bursts, host = inputs.timing.bursts, inputs.job.host
    pairs = inputs.traffic.pairs.take(bursts.pair)
    small = (pairs.bytes > 0) & (pairs.bytes <= pairs.messages * float(default_limit_bytes(inputs)))
    eager = small & (host[pairs.src] != host[pairs.dst])
    if not eager.any():
        raise NoEvidence("no pair of ranks on different hosts sends mostly eager messages")
    bursts, pairs = bursts.take(eager), pairs.take(eager)

    # Open MPI's TCP buffers are the sender's, and an RDMA library's are the receiver's.
    owner = pairs.src if inputs.open_mpi_over_tcp else pairs.dst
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
    pools = _pools(inputs)
    settings = {name: str(min(slots, _MOST_SLOTS)) for name, size in pools.items() if slots > size + _NEGLIGIBLE_SLOTS}
    if pools and not settings:
        return Advice("The library's pool of eager buffers is large enough.", evidence, figures)
    return Advice(
        f"A rank needs {counted(slots, 'eager buffer')} of {format_size(slot_bytes)}.", evidence, figures, settings
    )


def _pools(inputs: AdviceInputs) -> dict[str, int]:
    if inputs.open_mpi_over_tcp:
        return _OPEN_MPI_TCP
    if inputs.transport != "verbs" or inputs.library.name == "other":
        return {}
    return _UCX if inputs.library.is_open_mpi else _UCX | _LIBFABRIC
