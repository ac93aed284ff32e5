"""Whether TCP's slow start after a rest holds up the long links (L. Hablot, thesis, 2009)."""

import numpy as np

from topomap.advise.advice import WORTHWHILE, Advice, NoEvidence
from topomap.advise.situation import LONG_ROUND_TRIP_S, PROBE_NETWORK, RECORD_TCP, Situation
from topomap.base.units import counted, format_bytes, format_seconds
from topomap.trace.analysis.character import character_of
from topomap.trace.tables import IDLE_GAP_S

_INITIAL_WINDOW_BYTES = 10 * 1448


def advise(situation: Situation) -> Advice:
    if situation.transport != "tcp":
        raise NoEvidence("nothing shows that the job runs over TCP")
    bursts, host = situation.timing.bursts, situation.job.host
    pairs = situation.traffic.pairs.take(bursts.pair)
    crossing = host[pairs.src] != host[pairs.dst]
    bursts, pairs = bursts.take(crossing), pairs.take(crossing)
    if not len(pairs):
        raise NoEvidence("no point-to-point message leaves its host under this plan")
    rtt_s = situation.round_trip_s(pairs.src, pairs.dst)
    if np.isnan(rtt_s).all():
        raise NoEvidence(f"the round trips between the plan's hosts are unknown; {RECORD_TCP}, or {PROBE_NETWORK}")
    long = rtt_s >= LONG_ROUND_TRIP_S
    if not long.any():
        raise NoEvidence(f"no message takes a link with a round trip of {format_seconds(LONG_ROUND_TRIP_S)} or more")
    bursts, pairs, rtt_s = bursts.take(long), pairs.take(long), rtt_s[long]

    # A gap runs from the start of one send to that of the next, so a long transfer looks like a rest.
    per_byte_s, rest_s = situation.seconds_per_byte(pairs.src, pairs.dst), IDLE_GAP_S + rtt_s
    message_s = pairs.bytes / np.maximum(pairs.messages, 1) * per_byte_s
    unused_s = np.maximum((situation.wall_s or 0) - pairs.bytes * per_byte_s, 0)
    rests = np.minimum(bursts.idle_gaps, unused_s // rest_s) * (bursts.longest_gap_s > rest_s + message_s)
    rests *= pairs.bytes > _INITIAL_WINDOW_BYTES
    # Linux halves the window for each timeout that it rests, and a round trip doubles it again.
    halvings = np.minimum(bursts.longest_gap_s, unused_s / np.maximum(rests, 1)) // rest_s
    burst_bytes = pairs.bytes / (rests + 1)
    window_bytes = np.minimum(burst_bytes, rtt_s / per_byte_s)
    lost_s = rests * rtt_s * np.minimum(halvings, np.log2(np.maximum(window_bytes / _INITIAL_WINDOW_BYTES, 1)))
    worst = int(np.lexsort((rests, lost_s))[-1])
    share = float(lost_s[worst]) / (situation.wall_s or np.inf)
    figures = {"rests": int(rests[worst]), "lost_s": float(lost_s[worst]), "lost_share": share}
    if not rests.any():
        evidence = (f"No busy pair on a long link paused for {format_seconds(IDLE_GAP_S)} and a round trip.",)
        return Advice("Restarts after a rest do not affect the long links.", evidence, figures)
    account: tuple[str, ...] = (
        f"Rank {pairs.src[worst]} paused {counted(int(rests[worst]), 'time')} for over {format_seconds(IDLE_GAP_S)} "
        f"between bursts of {format_bytes(burst_bytes[worst])} to rank {pairs.dst[worst]}, "
        f"{format_seconds(rtt_s[worst])} away and back.",
        f"Growing the window again costs up to {format_seconds(lost_s[worst])}, or {share:.0%} of the run.",
    )
    if share < WORTHWHILE:
        return Advice("Restarts after a rest cost too little to matter.", account, figures)
    control = situation.kernel_setting("net.ipv4.tcp_congestion_control")
    if (control or "").startswith("bbr") or situation.kernel_setting("net.ipv4.tcp_slow_start_after_idle") == "0":
        setting = f"This host's TCP ({control}) already keeps its window through a rest."
        return Advice("Restarts after a rest do not affect the long links.", (account[0], setting), {})
    if control is None:
        account += ("This holds for Linux's default congestion control. BBR does not restart, and gains nothing.",)
    if (character := character_of(situation.traffic)).synchronous:
        risk = (
            f"But collectives carry {character.collective_share:.0%} of the bytes, so all ranks resume together. Full "
            "windows then flood the link: NAS IS ran over 40% slower without the restart."
        )
        return Advice("Keep TCP's slow start after a rest.", (*account, risk), figures)
    return Advice(
        "Turn off TCP's slow start after a rest.",
        account,
        figures,
        system=("sysctl -w net.ipv4.tcp_slow_start_after_idle=0",),
    )
