"""Traffic in words, with what it says about its program."""

import collections

import numpy as np

from topomap.base.summary import Grid, Summary
from topomap.base.units import counted, format_bytes, format_seconds, format_size, listed
from topomap.trace.analysis.balance import Balance
from topomap.trace.analysis.character import Character
from topomap.trace.analysis.functions import FunctionTotal
from topomap.trace.analysis.overview import Analysis, Phase, analyse
from topomap.trace.analysis.patterns import Pattern
from topomap.trace.tables import UNKNOWN, Kind, Pairs
from topomap.trace.traffic import Traffic

KIND_NAMES = {Kind.P2P: "point-to-point", Kind.RMA: "one-sided", Kind.COLLECTIVE: "collective, as pairs"}
_HEAVIEST_PAIRS = 5
_LONGEST_FUNCTIONS = 5


def summarise_traffic(traffic: Traffic) -> Summary:
    return [*introduce_traffic(traffic), *summarise_analysis(analyse(traffic)), *traffic_tables(traffic)]


def introduce_traffic(traffic: Traffic) -> Summary:
    facts = [f"Traffic of {counted(traffic.ranks, 'rank')}"]
    if traffic.binding is not None:
        facts.append(f"on {counted(len(traffic.binding.hosts), 'host')}")
    if traffic.mpi_library:
        facts.append(f"under {traffic.mpi_library}")
    summary: Summary = [" ".join(facts) + ("." if traffic.directed else ", as undirected edges.")]
    if traffic.extrapolated_from:
        summary.append(f"It was extrapolated from {listed(traffic.extrapolated_from)} ranks, and not recorded.")
    if traffic.partial:
        summary.append("The trace is partial: it lacks the end of the job, or some ranks.")
    return summary


def traffic_tables(traffic: Traffic) -> Summary:
    summary: Summary = []
    if len(traffic.pairs):
        summary += [_totals(traffic), _heaviest(traffic.pairs)]
    if traffic.collectives:
        summary.append(_collectives(traffic))
    return [*summary, *(f"Note: {note}" for note in traffic.notes)]


def _messages(pairs: Pairs) -> str:
    return "unknown" if (pairs.messages == UNKNOWN).any() else f"{pairs.messages.sum(dtype=float):,.0f}"


def _totals(traffic: Traffic) -> Grid:
    pairs = traffic.pairs
    starts = np.flatnonzero(np.r_[True, (np.diff(pairs.kind) != 0) | (np.diff(pairs.phase) != 0)]).tolist()
    parts = [pairs.take(slice(start, stop)) for start, stop in zip(starts, [*starts[1:], None], strict=True)]
    rows = tuple(
        (
            KIND_NAMES[Kind(part.kind[0])],
            traffic.phases[part.phase[0]],
            f"{len(part):,}",
            _messages(part),
            format_bytes(part.bytes.sum(dtype=float)),
        )
        for part in parts
    )
    return Grid("Totals", ("kind", "phase", "pairs", "messages", "bytes"), rows, labels=2)


def _heaviest(pairs: Pairs) -> Grid:
    tops = [pairs.take(slice(row, row + 1)) for row in np.argsort(-pairs.bytes, kind="stable")[:_HEAVIEST_PAIRS]]
    rows = tuple(
        (KIND_NAMES[Kind(top.kind[0])], str(top.src[0]), str(top.dst[0]), _messages(top), format_bytes(top.bytes[0]))
        for top in tops
    )
    return Grid("The heaviest pairs", ("kind", "from", "to", "messages", "bytes"), rows)


def _collectives(traffic: Traffic) -> Grid:
    calls: collections.Counter[tuple[str, int]] = collections.Counter()
    sizes: collections.defaultdict[tuple[str, int], float] = collections.defaultdict(float)
    for collective in traffic.collectives:
        key = (collective.operation, len(traffic.groups[collective.group].members))
        calls[key] += collective.calls
        sizes[key] += float(collective.bytes.mean())
    rows = tuple(
        (operation, f"{members:,}", f"{count:,}", format_size(sizes[operation, members] / max(1, count)))
        for (operation, members), count in calls.most_common()
    )
    return Grid("Collectives", ("operation", "ranks", "calls", "mean size"), rows)


def format_moment(seconds: float) -> str:
    return format_seconds(seconds) if seconds else "0"


def pattern_name(pattern: Pattern) -> str:
    """As in "10×10×10 grid"."""
    if pattern.kind == "grid":
        grid = f"{'×'.join(map(str, pattern.shape))} grid"
        return grid if pattern.blocks == 1 else f"{grid} in each of {pattern.blocks} blocks"
    if pattern.kind == "ring":
        return "ring" if all(pattern.periodic) else "chain"
    if pattern.kind == "hub":
        return f"hub at rank {pattern.hub}"
    return pattern.kind


def summarise_analysis(analysis: Analysis) -> Summary:
    summary: Summary = [_pattern_sentence(analysis)]
    if analysis.character.size:
        summary.append(_character_sentence(analysis.character))
    if analysis.balance:
        summary.append(_balance_sentence(analysis.balance))
    # Where every pair is that light, the weights are a graph's and not bytes.
    if 0 < (control := analysis.control).pairs < control.all_pairs:
        summary.append(
            f"Control traffic: {control.pairs:,} of {counted(control.all_pairs, 'pair')} carry only a few small "
            f"messages, {format_bytes(control.bytes)} in all."
        )
    if analysis.functions:
        summary.append(_function_grid(analysis.functions))
    if analysis.phases:
        summary.append(_phase_grid(analysis.phases))
    return summary


def _pattern_sentence(analysis: Analysis) -> str:
    pattern = analysis.pattern
    if analysis.differs_by_phase:
        return "Pattern: it differs from phase to phase."
    if pattern.kind == "none":
        return "Pattern: none, since no bytes pass between ranks."
    if pattern.kind == "irregular":
        return "Pattern: irregular. No grid, ring, butterfly, all-to-all or hub explains most of the bytes."
    detail = ""
    if pattern.kind == "grid" and any(pattern.periodic):
        axes = [str(axis) for axis, periodic in enumerate(pattern.periodic, 1) if periodic]
        along = f" along {'axis' if len(axes) == 1 else 'axes'} {' and '.join(axes)}"
        # A side of 2 looks the same whether it is periodic or not.
        everywhere = len(axes) == sum(side > 2 for side in pattern.shape)
        detail = ", periodic" + ("" if everywhere else along)
    elif pattern.kind == "butterfly":
        detail = f" of {len(pattern.shape)} stages"
    elif pattern.kind == "all-to-all":
        detail = f" among {' and '.join(f'{size:,}' for size in pattern.shape)} ranks"
    return f"Pattern: {pattern_name(pattern)}{detail}, which explains {pattern.share:.0%} of the bytes."


def _character_sentence(character: Character) -> str:
    words = (character.frequency, character.size, "synchronous" if character.synchronous else None)
    share = character.collective_share
    rate = "" if character.messages_per_s is None else f"A rank sends {character.messages_per_s:,.0f} per second. "
    return (
        f"Character: {', '.join(filter(None, words))} messages. {rate}"
        f"The median has {format_size(character.median_message_bytes or 0)}, and collectives move "
        f"{'under 1%' if 0 < share < 0.01 else format(share, '.0%')} of the bytes."
    )


def _balance_sentence(balance: Balance) -> str:
    extra = f"computes {balance.imbalance:.0%} longer than the mean, a delay of {balance.delay_share:.1%} of the run"
    load = f"uneven: rank {balance.slowest_rank}" if balance.uneven else "balanced: the slowest rank"
    return (
        f"Time: the job ran for {format_seconds(balance.wall_s)}. Its ranks spent {balance.mpi_share:.0%} of that "
        f"inside MPI, and {balance.waiting_share:.0%} in calls that wait. Load is {load} {extra}."
    )


def _function_grid(functions: tuple[FunctionTotal, ...]) -> Grid:
    rows = tuple(
        (
            function.name,
            f"{function.calls:,}",
            format_moment(function.seconds),
            f"{function.share:.1%}",
            f"{format_moment(function.longest_s)} on rank {function.longest_rank}",
        )
        for function in functions[:_LONGEST_FUNCTIONS]
    )
    header = ("function", "calls", "time of all ranks", "of the run", "most")
    return Grid("The MPI functions that took longest", header, rows)


def _phase_grid(phases: tuple[Phase, ...]) -> Grid:
    rows = tuple(
        (
            " to ".join(map(format_moment, phase.time_s)) if phase.time_s else str(phase.name),
            pattern_name(phase.pattern),
            format_bytes(phase.bytes),
        )
        for phase in phases
    )
    title = "Phases, found in the timeline" if phases[0].time_s else "Phases, as the program marked them"
    return Grid(title, ("phase", "pattern", "bytes"), rows, labels=2)
