"""Advice on eager messages, which go to another host at once and not after a round trip to ask the receiver."""

import math

import numpy as np

from topomap.advise.inputs import LONG_ROUND_TRIP_S, NO_ROUND_TRIPS, WORTHWHILE, Advice, AdviceInputs, NoEvidence
from topomap.base.units import counted, format_bytes, format_seconds, format_size

# A library's limit may include its header, as Open MPI's does.
_HEADER_BYTES = 128
# A receiver must hold every eager message that comes early.
_LARGEST_BYTES = 4 << 20
_LEAST_SHARE_OF_TRANSFER = 0.1
_MARGIN = 1.1
_MOST_BUFFERS = 16384


def advise_limit(inputs: AdviceInputs) -> Advice:
    """Up to which size a message should be eager."""
    messages, present_bytes = inputs.between_hosts, inputs.eager_limit_bytes
    messages = messages.take(messages.size_bytes > present_bytes)
    if not len(messages):
        evidence = f"No message between hosts is larger than {format_size(present_bytes)}."
        return Advice("Keep the eager limit.", (evidence,), {"present_limit_bytes": present_bytes})
    rtt_s = np.nan_to_num(inputs.round_trip_s(messages.src, messages.dst))
    if not rtt_s.any():
        raise NoEvidence(NO_ROUND_TRIPS)
    if not inputs.over_own_tcp and rtt_s.max() < LONG_ROUND_TRIP_S:
        raise NoEvidence("the links are short, and nothing here measures better than the library's own limit does")

    # An eager message takes one rail, and so loses what the others would have carried.
    first_weight = np.array([max(each.binding.nic_weights, default=1) for each in inputs.job.resources])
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
        inputs.spell("eager-limit", limit_bytes),
    )


def advise_buffers(inputs: AdviceInputs) -> Advice:
    """How many buffers the eager messages need: the peak in flight over their mean size (S. Didelot, 2014).

    A pool is never advised down. The trace sees a message only until its sender is done, and not while it lies unread.
    """
    bursts = inputs.timing.bursts
    pairs = inputs.traffic.pairs.take(bursts.pair)
    small = (pairs.bytes > 0) & (pairs.bytes <= pairs.messages * float(inputs.eager_limit_bytes))
    eager = small & inputs.crosses(pairs.src, pairs.dst)
    if not eager.any():
        raise NoEvidence("no pair of ranks on different hosts sends mostly eager messages")
    bursts, pairs = bursts.take(eager), pairs.take(eager)

    # Open MPI's TCP buffers are the sender's, and an RDMA library's are the receiver's.
    owner = pairs.src if inputs.over_own_tcp else pairs.dst
    _, cell = np.unique(owner.astype(np.int64) << 32 | pairs.phase, return_inverse=True)
    peaks_bytes = np.bincount(cell, bursts.peak_bytes_in_flight)
    sizes_bytes = np.bincount(cell, pairs.bytes) / np.bincount(cell, pairs.messages)
    worst = int(np.argmax(peaks_bytes / sizes_bytes))
    peak_bytes, size_bytes = float(peaks_bytes[worst]), float(sizes_bytes[worst])
    buffers = math.ceil(round(peak_bytes / size_bytes * _MARGIN, 6))
    evidence = (
        f"Rank {owner[cell == worst][0]} has up to {format_bytes(peak_bytes)} of eager messages in flight at once, of "
        f"{format_size(size_bytes)} on average. With a tenth to spare that takes {counted(buffers, 'buffer')}.",
    )
    figures = {"peak_bytes": peak_bytes, "slot_bytes": size_bytes, "slots": buffers}
    settings = inputs.spell("eager-buffers", min(buffers, _MOST_BUFFERS))
    # Asking for the most shows whether the library has such a pool at all.
    if not settings and inputs.spell("eager-buffers", _MOST_BUFFERS):
        return Advice("The library's pool of eager buffers is large enough.", evidence, figures)
    return Advice(
        f"A rank needs {counted(buffers, 'eager buffer')} of {format_size(size_bytes)}.", evidence, figures, settings
    )
