"""Advice on the kernel's TCP, for links with a long round trip."""

import math

import numpy as np

from topomap.advise.inputs import LONG_ROUND_TRIP_S, NO_ROUND_TRIPS, WORTHWHILE, Advice, AdviceInputs, NoEvidence
from topomap.advise.memory import memory_risk
from topomap.base.units import counted, format_bytes, format_rate, format_seconds, format_size
from topomap.base.values import Floats
from topomap.model.devices import nic_rate
from topomap.trace.analysis.character import character_of
from topomap.trace.tables import IDLE_GAP_S, TcpConnections

# The kernel books much of a starved connection's time to no cause: 64 KiB buffers on a 20 ms link show about a third.
_LIMITED_SHARE = 0.15
# A receiver that computes also closes its window. Only a small buffer is about as large as one round trip's data.
_FILLED_SHARE = 0.15
# The first round trips of any connection are limited while its buffers grow.
_LEAST_ROUND_TRIPS = 20

_ASSUMED_BYTES_PER_S = 1.25e9
_LINUX_EXPLICIT_MAX_BYTES = 212_992
# The system's limits serve every other connection too, and are never advised below Linux's defaults.
_LINUX_RECEIVE_MAX_BYTES, _LINUX_SEND_MAX_BYTES = 6 << 20, 4 << 20
_LARGEST_BYTES = 1 << 30
# Linux keeps up to half of a buffer for its own records, and doubles an explicit size to allow for that.
_OVERHEAD = 2
_WORTH_FIXING = 1.5
_INITIAL_WINDOW_BYTES = 10 * 1448


def advise_buffers(inputs: AdviceInputs) -> Advice:
    """Whether TCP's buffers hold a whole round trip of data, from the kernel's account of the traced connections."""
    tcp = inputs.connections
    buffer_bytes = _limiting_buffer_bytes(tcp)
    busy_s = np.maximum(tcp.busy_s, 1e-9)
    limited_s = tcp.receive_window_limited_s + tcp.send_buffer_limited_s
    judged = (tcp.min_rtt_s >= LONG_ROUND_TRIP_S) & (busy_s >= _LEAST_ROUND_TRIPS * tcp.min_rtt_s)
    if not judged.any():
        raise NoEvidence(
            f"no traced connection with a round trip of {format_seconds(LONG_ROUND_TRIP_S)} or more was busy for long"
        )
    starved = (
        judged
        & (limited_s >= _LIMITED_SHARE * busy_s)
        & (limited_s >= WORTHWHILE * (inputs.wall_s or 0))
        & (tcp.acked_bytes / busy_s * tcp.min_rtt_s >= _FILLED_SHARE * buffer_bytes)
    )
    worst = int(np.argmax(limited_s * starved if starved.any() else busy_s * judged))
    rtt_s, rate = float(tcp.min_rtt_s[worst]), float(tcp.acked_bytes[worst] / busy_s[worst])
    figures = {"round_trip_s": rtt_s, "bytes_per_s": rate, "limited_share": float(limited_s[worst] / busy_s[worst])}
    evidence = _account(tcp, worst, rate)
    if not starved.any():
        return Advice("TCP's buffers do not limit the long links.", evidence, figures)

    link_rate, source = _link_bytes_per_s(inputs, rate)
    longest_s, present_bytes = float(tcp.min_rtt_s[starved].max()), float(buffer_bytes[worst])
    needed = max(_OVERHEAD * link_rate * longest_s, 2 * float(buffer_bytes[starved].max()))
    wanted_bytes = min(1 << math.ceil(math.log2(needed)), _LARGEST_BYTES)
    explicit_bytes = min(wanted_bytes // _OVERHEAD, _explicit_max_bytes(inputs))
    evidence += (
        f"Its buffer held {format_size(present_bytes)}, and {format_rate(link_rate)} ({source}) needs "
        f"{format_bytes(link_rate * rtt_s)} in flight. {counted(int(starved.sum()), 'connection')} "
        "showed this.",
    )
    worth_fixing = _OVERHEAD * explicit_bytes >= _WORTH_FIXING * present_bytes
    settings = inputs.spell("socket-buffers", explicit_bytes) if worth_fixing else {}
    saved_s = float(limited_s[worst])
    if settings:
        evidence += (
            f"Without root, a socket can ask for {format_size(explicit_bytes)}, which turns the kernel's tuning off. "
            + ("" if len(inputs.transports) == 1 else "The library can do so only on UCX. ")
            + "Drop the settings once the system's limits are raised.",
        )
    return Advice(
        "TCP's buffers are too small for the round trip, and limit the throughput.",
        evidence,
        figures | {"buffer_bytes": present_bytes, "wanted_buffer_bytes": wanted_bytes, "saved_s": saved_s},
        settings,
        system=(
            f"sysctl -w net.ipv4.tcp_rmem='4096 131072 {max(wanted_bytes, _LINUX_RECEIVE_MAX_BYTES)}'",
            f"sysctl -w net.ipv4.tcp_wmem='4096 16384 {max(wanted_bytes, _LINUX_SEND_MAX_BYTES)}'",
        ),
        risk=_risk_of_fixed_buffers(inputs, _OVERHEAD * explicit_bytes) if settings else "",
    )


def _risk_of_fixed_buffers(inputs: AdviceInputs, size_bytes: int) -> str:
    """Every connection of the job gets them, and not only those that were starved."""
    tcp = inputs.connections
    if len(inputs.transports) > 1:
        return "it is not known which transport the library uses"
    if (largest_bytes := max(tcp.max_send_buffer_bytes.max(), tcp.max_receive_buffer_bytes.max())) > size_bytes:
        return f"the kernel has given some connections {format_size(largest_bytes)}, which they would lose"
    return memory_risk(inputs, np.bincount(tcp.src, minlength=inputs.job.ranks) * 2.0 * size_bytes)


def _limiting_buffer_bytes(tcp: TcpConnections) -> Floats:
    """The sender's buffer or the receiver's, whichever held the connection up for longer."""
    largest: dict[tuple[int, int], int] = {}
    ends = list(zip(tcp.src.tolist(), tcp.dst.tolist(), strict=True))
    for end, size_bytes in zip(ends, tcp.max_receive_buffer_bytes.tolist(), strict=True):
        largest[end] = max(largest.get(end, 0), size_bytes)
    receivers = np.array([largest.get((dst, src), largest[src, dst]) for src, dst in ends], float)
    return np.where(tcp.send_buffer_limited_s > tcp.receive_window_limited_s, tcp.max_send_buffer_bytes, receivers)


def _account(tcp: TcpConnections, row: int, rate: float) -> tuple[str, ...]:
    busy_s = tcp.busy_s[row]
    return (
        f"Rank {tcp.src[row]} sent to rank {tcp.dst[row]} at {format_rate(rate)} for {format_seconds(busy_s)}, with a "
        f"round trip of {format_seconds(tcp.min_rtt_s[row])}.",
        f"It waited for the receiver's window for {tcp.receive_window_limited_s[row] / busy_s:.0%} of that time and "
        f"for its own send buffer for {tcp.send_buffer_limited_s[row] / busy_s:.0%}, and sent "
        f"{tcp.retransmitted_segments[row] / max(tcp.segments[row], 1):.1%} of its segments again.",
    )


def _link_bytes_per_s(inputs: AdviceInputs, achieved: float) -> tuple[float, str]:
    """A probe that ran with the same small buffers read no more than the job did, and says nothing of the link."""
    fabric = inputs.plan.cluster.fabric
    rate = max((nic_rate(nic, fabric) for resources in inputs.job.resources for nic in resources.nics), default=0)
    return (rate, "the NIC's rate") if rate > 3 * achieved else (max(_ASSUMED_BYTES_PER_S, 3 * achieved), "assumed")


def _explicit_max_bytes(inputs: AdviceInputs) -> int:
    limits = (inputs.kernel_setting(f"net.core.{name}") for name in ("rmem_max", "wmem_max"))
    return min(int(limit or _LINUX_EXPLICIT_MAX_BYTES) for limit in limits)


def advise_slow_start(inputs: AdviceInputs) -> Advice:
    """Whether TCP's slow start after idle gaps holds up the long links (L. Hablot, thesis, 2009)."""
    if inputs.protocol != "tcp":
        raise NoEvidence("nothing shows that the job runs over TCP")
    bursts = inputs.timing.bursts
    pairs = inputs.traffic.pairs.take(bursts.pair)
    crossing = inputs.crosses(pairs.src, pairs.dst)
    bursts, pairs = bursts.take(crossing), pairs.take(crossing)
    if not len(pairs):
        raise NoEvidence("no point-to-point message leaves its host under this plan")
    rtt_s = inputs.round_trip_s(pairs.src, pairs.dst)
    if np.isnan(rtt_s).all():
        raise NoEvidence(NO_ROUND_TRIPS)
    long = rtt_s >= LONG_ROUND_TRIP_S
    if not long.any():
        raise NoEvidence(f"no message takes a link with a round trip of {format_seconds(LONG_ROUND_TRIP_S)} or more")
    bursts, pairs, rtt_s = bursts.take(long), pairs.take(long), rtt_s[long]

    # A gap runs from the start of one send to that of the next, so a long transfer looks like an idle gap.
    per_byte_s, timeout_s = inputs.seconds_per_byte(pairs.src, pairs.dst), IDLE_GAP_S + rtt_s
    message_s = pairs.bytes / np.maximum(pairs.messages, 1) * per_byte_s
    unused_s = np.maximum((inputs.wall_s or 0) - pairs.bytes * per_byte_s, 0)
    gaps = np.minimum(bursts.idle_gaps, unused_s // timeout_s) * (bursts.longest_gap_s > timeout_s + message_s)
    gaps *= pairs.bytes > _INITIAL_WINDOW_BYTES
    # Linux halves the window for each timeout that it is idle, and a round trip doubles it again.
    halvings = np.minimum(bursts.longest_gap_s, unused_s / np.maximum(gaps, 1)) // timeout_s
    burst_bytes = pairs.bytes / (gaps + 1)
    window_bytes = np.minimum(burst_bytes, rtt_s / per_byte_s)
    lost_s = gaps * rtt_s * np.minimum(halvings, np.log2(np.maximum(window_bytes / _INITIAL_WINDOW_BYTES, 1)))
    worst = int(np.lexsort((gaps, lost_s))[-1])
    share = float(lost_s[worst]) / (inputs.wall_s or np.inf)
    figures = {"rests": int(gaps[worst]), "lost_s": float(lost_s[worst]), "lost_share": share}
    if not gaps.any():
        evidence = (f"No busy pair on a long link paused for {format_seconds(IDLE_GAP_S)} and a round trip.",)
        return Advice("Restarts after idle gaps do not affect the long links.", evidence, figures)
    account: tuple[str, ...] = (
        f"Rank {pairs.src[worst]} paused {counted(int(gaps[worst]), 'time')} for over {format_seconds(IDLE_GAP_S)} "
        f"between bursts of {format_bytes(burst_bytes[worst])} to rank {pairs.dst[worst]}, "
        f"{format_seconds(rtt_s[worst])} away and back.",
        f"Growing the window again costs up to {format_seconds(lost_s[worst])}, or {share:.0%} of the run.",
    )
    if share < WORTHWHILE:
        return Advice("Restarts after idle gaps cost too little to matter.", account, figures)
    control = inputs.kernel_setting("net.ipv4.tcp_congestion_control")
    if (control or "").startswith("bbr") or inputs.kernel_setting("net.ipv4.tcp_slow_start_after_idle") == "0":
        setting = f"This host's TCP ({control}) already keeps its window through an idle gap."
        return Advice("Restarts after idle gaps do not affect the long links.", (account[0], setting), {})
    if control is None:
        account += ("This holds for Linux's default congestion control. BBR does not restart, and gains nothing.",)
    if (character := character_of(inputs.traffic)).synchronous:
        risk = (
            f"But collectives carry {character.collective_share:.0%} of the bytes, so all ranks resume together. Full "
            "windows then flood the link: NAS IS ran over 40% slower without the restart."
        )
        return Advice("Keep TCP's slow start after idle gaps.", (*account, risk), figures)
    return Advice(
        "Turn off TCP's slow start after idle gaps.",
        account,
        figures,
        system=("sysctl -w net.ipv4.tcp_slow_start_after_idle=0",),
    )
