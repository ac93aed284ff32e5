"""Advice on eager messages, which go to another host at once and not after a round trip to ask the receiver."""

import math
from dataclasses import replace

import numpy as np

from topomap.advise.inputs import LONG_ROUND_TRIP_S, NO_ROUND_TRIPS, WORTHWHILE, Advice, AdviceInputs, NoEvidence
from topomap.advise.memory import MOST_BYTES_PER_RANK, backlog_bytes, memory_risk
from topomap.base.units import counted, format_bytes, format_seconds, format_size
from topomap.system.mpi.layer import NEVER, EagerPool
from topomap.trace.recording.assembly import has_foreign_peers
from topomap.trace.row_groups import RowGroups
from topomap.trace.tables import Bursts, Pairs

# A library's limit may include its header, as Open MPI's does.
_HEADER_BYTES = 128
# A receiver must hold every eager message that comes early.
_LARGEST_BYTES = 4 << 20
_LEAST_SHARE_OF_TRANSFER = 0.1
_MARGIN = 1.1
_MOST_BUFFERS = 16384
# Up to here a message inside a host is eager anyway.
_SMALL_INSIDE_HOSTS_BYTES = 8 << 10
# The pause that UCX asks of a sender which finds no buffer. libfabric's is a little shorter.
_RETRY_S = 1e-3
_ENDLESS_POOL = EagerPool((), 1 << 62, 1 << 62)
_ENOUGH = "The library's pool of eager buffers is large enough."


def advise_limit(inputs: AdviceInputs) -> Advice:
    """Up to which size a message should be eager."""
    messages, present_bytes = inputs.between_hosts, inputs.eager_limit_bytes
    if present_bytes == NEVER:
        return Advice("Keep the eager limit.", ("This transport sends every message without asking first.",), {})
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
    largest_bytes = max(messages.size_bytes[gains].max(), present_bytes + _HEADER_BYTES)
    limit_bytes = (1 << int(largest_bytes).bit_length()) + _HEADER_BYTES
    return Advice(
        f"Raise the eager limit to {format_size(limit_bytes)}.",
        (*account, "A receiver that falls behind has to hold these messages in memory."),
        figures | {"limit_bytes": limit_bytes, "saved_s": figures["waited_s"]},
        *_with_limit(inputs, limit_bytes),
        risk=_risk_of_limit(inputs, limit_bytes),
    )


def _with_limit(inputs: AdviceInputs, limit_bytes: int) -> tuple[dict[str, str], tuple[str, ...]]:
    """The settings, and in words those that depend on a transport's version. No limit is lowered."""
    messages = inputs.messages
    affected = (messages.size_bytes > _SMALL_INSIDE_HOSTS_BYTES) & (messages.size_bytes < limit_bytes)
    must_spare_hosts = (affected & ~inputs.crosses(messages.src, messages.dst)).any()
    settings: dict[str, str] = {}
    commands = []
    for layer in (layer for layer in inputs.transports if inputs.eager_limit_of(layer) < limit_bytes):
        if layer.limit_between_hosts and must_spare_hosts:
            commands.append(layer.limit_between_hosts.format(limit_bytes))
        else:
            settings |= layer.spell("eager-limit", limit_bytes)
    return settings, tuple(commands)


def _risk_of_limit(inputs: AdviceInputs, limit_bytes: int) -> str:
    if not inputs.over_own_tcp:
        return "the library's own limit is not known for certain, and a lower one can deadlock a program"
    # Open MPI reads a message into a buffer of the receiver's own limit, without a look at its length.
    if has_foreign_peers(inputs.traffic):
        return "the job talks to other jobs, whose buffers may be too small for such messages"
    messages, ranks = inputs.between_hosts, inputs.job.ranks
    peers = np.bincount(messages.dst[RowGroups(messages.dst, messages.src).first_row], minlength=ranks)
    return memory_risk(inputs, backlog_bytes(inputs, inputs.eager_limit_bytes, limit_bytes) + peers * limit_bytes)


def advise_buffers(inputs: AdviceInputs) -> Advice:
    """How many buffers the eager messages need: the peak in flight over their mean size (S. Didelot, 2014).

    A pool is never advised down. The trace sees a message only until its sender is done, and not while it lies unread.
    """
    bursts = inputs.timing.bursts
    pairs = inputs.traffic.pairs.take(bursts.pair)
    small = (pairs.bytes > 0) & (pairs.bytes <= pairs.messages * float(inputs.large_bytes))
    eager = small & inputs.crosses(pairs.src, pairs.dst)
    if not eager.any():
        raise NoEvidence("no pair of ranks on different hosts sends mostly eager messages")
    bursts, pairs = bursts.take(eager), pairs.take(eager)
    found = (layer.eager_pool(inputs.protocol, inputs.traffic.settings) for layer in inputs.transports)
    if not (pools := [pool for pool in found if pool]):
        if inputs.protocol != "tcp":
            raise NoEvidence("nothing is known of this transport's buffers")
        evidence = "Over TCP a library adds buffers as it needs them, and no sender waits for one."
        return replace(_advise_pool(inputs, _ENDLESS_POOL, bursts, pairs), evidence=(evidence,))
    by_pool = [_advise_pool(inputs, pool, bursts, pairs) for pool in pools]
    worst = max(by_pool, key=lambda advice: (bool(advice.settings), advice.figures["saved_s"]))
    return replace(worst, settings={name: value for advice in by_pool for name, value in advice.settings.items()})


def _advise_pool(inputs: AdviceInputs, pool: EagerPool, bursts: Bursts, pairs: Pairs) -> Advice:
    queue = pairs.dst.astype(np.int64) * inputs.job.ranks + pairs.src * pool.for_each_peer
    _, cell = np.unique(queue * len(inputs.traffic.phases) + pairs.phase, return_inverse=True)
    peaks_bytes, sent_bytes = np.bincount(cell, bursts.peak_bytes_in_flight), np.bincount(cell, pairs.bytes)
    sizes_bytes = np.minimum(sent_bytes / np.bincount(cell, pairs.messages), pool.buffer_bytes)
    worst = int(np.argmax(peaks_bytes / sizes_bytes))
    peak_bytes, size_bytes, rank = float(peaks_bytes[worst]), float(sizes_bytes[worst]), pairs.dst[cell == worst][0]
    buffers = math.ceil(round(peak_bytes / size_bytes * _MARGIN, 6))

    stalls = np.where(peaks_bytes / sizes_bytes > pool.buffers, sent_bytes / sizes_bytes // max(pool.buffers, 1), 0)
    saved_s = min(float(stalls.max()) * _RETRY_S, float(inputs.timing.mpi_s(inputs.job.ranks).sum(axis=1).max()))
    figures = {"peak_bytes": peak_bytes, "slot_bytes": size_bytes, "slots": buffers, "saved_s": saved_s}
    evidence: tuple[str, ...] = (
        f"Rank {rank} has up to {format_bytes(peak_bytes)} of eager messages coming at once from "
        f"{'one peer' if pool.for_each_peer else 'all peers'}, in pieces of {format_size(size_bytes)} on average. "
        f"With a tenth to spare that takes {counted(buffers, 'buffer')}, and the library has {pool.buffers:,}.",
    )
    if not saved_s:
        return Advice(_ENOUGH, evidence, figures)
    evidence += (f"Senders that find no buffer try again later, which costs up to {format_seconds(saved_s)}.",)
    if saved_s < WORTHWHILE * (inputs.wall_s or 0):
        return Advice("More eager buffers would save too little to matter.", evidence, figures)
    queues = _most_peers(inputs) if pool.for_each_peer else 1
    affordable = min(buffers, _MOST_BUFFERS, MOST_BYTES_PER_RANK // (queues * pool.buffer_bytes))
    if affordable <= pool.buffers:
        return Advice("More eager buffers would take too much memory.", evidence, figures)
    return Advice(
        f"A rank needs {counted(affordable, 'eager buffer')}{' for each peer' * pool.for_each_peer}.",
        (*evidence, f"They take {format_bytes(affordable * queues * pool.buffer_bytes)} of a rank's memory."),
        figures,
        dict.fromkeys(pool.variables, str(affordable)),
        risk="the buffers are pinned, and a NIC may refuse a queue of that length",
    )


def _most_peers(inputs: AdviceInputs) -> int:
    """A connection gets its buffers whichever end opened it, and whatever for."""
    flows = inputs.flows
    crossing = inputs.crosses(flows.src, flows.dst)
    src, dst = flows.src[crossing], flows.dst[crossing]
    own = np.r_[src, dst]
    listed = np.bincount(own[RowGroups(own, np.r_[dst, src]).first_row]).max()
    return int(max([listed, *(len(exchange.members) for exchange in flows.all_to_alls)]))
