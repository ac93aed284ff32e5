"""The size up to which a message between hosts is sent at once, and not after a round trip to ask the receiver."""

import numpy as np

from topomap.advise.advice import WORTHWHILE, Advice, NoEvidence
from topomap.advise.situation import LONG_ROUND_TRIP_S, PROBE_NETWORK, RECORD_TCP, Situation
from topomap.base.units import counted, format_seconds, format_size

# Open MPI's limit includes its header.
_HEADER_BYTES = 128
_OPEN_MPI_TCP_BYTES = (64 << 10) - 56
# These two are libfabric's defaults. UCX works its own out, and is taken to be alike.
_OTHER_TCP_BYTES = 128 << 10
_RDMA_BYTES = 16 << 10
# A receiver must hold every eager message that comes early.
_LARGEST_BYTES = 4 << 20
_LEAST_SHARE_OF_TRANSFER = 0.1


def default_limit_bytes(situation: Situation) -> int:
    """The largest message that goes at once."""
    if situation.transport != "tcp":
        return _RDMA_BYTES
    return _OPEN_MPI_TCP_BYTES if situation.library.is_open_mpi else _OTHER_TCP_BYTES


def advise(situation: Situation) -> Advice:
    messages, present_bytes = situation.between_hosts, default_limit_bytes(situation)
    messages = messages.take(messages.size_bytes > present_bytes)
    if not len(messages):
        evidence = f"No message between hosts is larger than {format_size(present_bytes)}."
        return Advice("Keep the eager limit.", (evidence,), {"present_limit_bytes": present_bytes})
    rtt_s = np.nan_to_num(situation.round_trip_s(messages.src, messages.dst))
    if not rtt_s.any():
        raise NoEvidence(f"the round trips between the plan's hosts are unknown; {RECORD_TCP}, or {PROBE_NETWORK}")
    if not situation.open_mpi_over_tcp and rtt_s.max() < LONG_ROUND_TRIP_S:
        raise NoEvidence("the links are short, and nothing here measures better than the library's own limit does")

    # An eager message takes one rail, and so loses what the others would have carried.
    first_weight = np.array([max(share.binding.nic_weights, default=1) for share in situation.job.resources])
    least_share = np.maximum(1 / first_weight[situation.job.resource_index[messages.src]] - 1, _LEAST_SHARE_OF_TRANSFER)
    transfer_s = messages.size_bytes * situation.seconds_per_byte(messages.src, messages.dst)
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
        + (f" in a run of {format_seconds(situation.wall_s)}" if situation.wall_s else "")
        + ", less where the waits overlap.",
    )
    if waited_s[rank] < WORTHWHILE * (situation.wall_s or 0):
        return Advice("Keep the eager limit.", account, figures)
    limit_bytes = (1 << int(messages.size_bytes[gains].max()).bit_length()) + _HEADER_BYTES
    return Advice(
        f"Raise the eager limit to {format_size(limit_bytes)}.",
        (*account, "A receiver that falls behind has to hold these messages in memory."),
        figures | {"limit_bytes": limit_bytes},
        _settings(situation, str(limit_bytes)),
    )


def _settings(situation: Situation, limit: str) -> dict[str, str]:
    if situation.open_mpi_over_tcp:
        return {"OMPI_MCA_btl_tcp_eager_limit": limit, "OMPI_MCA_btl_tcp_max_send_size": limit}
    if situation.library.name == "other" or situation.transport == "other":
        return {}
    # Up to this limit libfabric sends a message in pieces, without asking first.
    return {"UCX_RNDV_THRESH": limit} | ({} if situation.library.is_open_mpi else {"FI_OFI_RXM_SAR_LIMIT": limit})
