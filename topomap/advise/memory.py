"""The memory that a setting may cost. A job that fits its hosts today must fit them afterwards."""

import numpy as np

from topomap.advise.inputs import AdviceInputs
from topomap.base.units import format_bytes
from topomap.base.values import Bools, Floats
from topomap.trace.tables import ROOTED_OPERATIONS
from topomap.trace.traffic import Traffic, complete_sizes

MOST_BYTES_PER_RANK = 256 << 20
_MOST_BYTES_PER_HOST = 1 << 30
# No member leaves one of these before all have entered it.
_SYNCHRONISING = ("barrier", "allreduce", "allgather", "alltoall")
_FROM_ROOT = ("bcast", "scatter", "scatterv")


def memory_risk(inputs: AdviceInputs, bytes_by_rank: Floats) -> str:
    """Empty if the ranks can afford this much more."""
    for owner, most_bytes, limit_bytes in (
        ("rank", bytes_by_rank.max(), MOST_BYTES_PER_RANK),
        ("host", np.bincount(inputs.job.host, bytes_by_rank).max(), _MOST_BYTES_PER_HOST),
    ):
        if most_bytes > limit_bytes:
            return f"it could take {format_bytes(most_bytes)} of a {owner}'s memory"
    return ""


def backlog_bytes(inputs: AdviceInputs, above_bytes: float, below_bytes: float) -> Floats:
    """By rank: how much could lie unread if senders no longer waited with messages between these sizes.

    A sender is taken to catch up with its receiver in each interval of the trace in which the receiver answers it, or
    all ranks meet in a collective. Ranks on one host count too, since another order may part them.
    """
    traffic = inputs.traffic
    pairs, sizes = traffic.pairs, complete_sizes(traffic)
    mean_bytes = sizes.bytes / np.maximum(sizes.messages, 1)
    # A bucket's messages are between half of its mean and twice that.
    freed = (2 * mean_bytes > above_bytes) & (mean_bytes < 2 * below_bytes)
    by_pair = np.bincount(sizes.pair, sizes.bytes * freed, len(pairs))
    meeting = _meetings(traffic)
    if traffic.timing is not None:
        by_pair = np.minimum(by_pair, _unanswered_bytes(inputs, meeting))
    backlog = np.bincount(pairs.dst, by_pair, traffic.ranks).astype(float)
    for call in (call for call in traffic.collectives if call.operation in (*ROOTED_OPERATIONS, "scan")):
        members, block_bytes = traffic.groups[call.group].members, call.bytes.max() / call.calls
        if block_bytes * len(members) > above_bytes:  # a library may join blocks, or cut one into pieces
            calls = call.calls_by_interval
            ahead = call.calls if calls is None else min(call.calls, calls[~meeting].sum() + 2 * calls.max())
            backlog[members] += ahead * block_bytes * (1 if call.operation in _FROM_ROOT else len(members))
    return backlog


def _meetings(traffic: Traffic) -> Bools:
    """By interval: whether all ranks met in it."""
    meeting = np.zeros(traffic.timing.intervals if traffic.timing else 0, bool)
    for call in traffic.collectives:
        is_whole = len(traffic.groups[call.group].members) == traffic.ranks
        if is_whole and call.operation in _SYNCHRONISING and call.calls_by_interval is not None:
            meeting |= call.calls_by_interval > 0
    return meeting


def _unanswered_bytes(inputs: AdviceInputs, meeting: Bools) -> Floats:
    """By pair: what it sent in intervals without an answer, and in the two around them."""
    pairs, timeline, ranks = inputs.traffic.pairs, inputs.timing.timeline, inputs.traffic.ranks
    src, dst = pairs.src[timeline.pair].astype(np.int64), pairs.dst[timeline.pair].astype(np.int64)
    forth, back = ((one * ranks + other) * len(meeting) + timeline.interval for one, other in ((src, dst), (dst, src)))
    forth.sort()
    answered = meeting[timeline.interval] | (np.searchsorted(forth, back, "right") > np.searchsorted(forth, back))
    peak_bytes = np.zeros(len(pairs))
    np.maximum.at(peak_bytes, timeline.pair, timeline.bytes)
    return np.asarray(np.bincount(timeline.pair, timeline.bytes * ~answered, len(pairs)) + 2 * peak_bytes)
