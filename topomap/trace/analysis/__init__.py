"""What a trace says about its program. The pattern is named in `place.patterns`, which needs the grid detector."""

from topomap.trace.analysis.balance import Balance, balance_of, communication_s, mpi_seconds
from topomap.trace.analysis.character import Character, ControlTraffic, character_of, control_traffic, size_histogram
from topomap.trace.analysis.phases import EXCHANGES, Stretch, activity, stretches_of

__all__ = [
    "EXCHANGES",
    "Balance",
    "Character",
    "ControlTraffic",
    "Stretch",
    "activity",
    "balance_of",
    "character_of",
    "communication_s",
    "control_traffic",
    "mpi_seconds",
    "size_histogram",
    "stretches_of",
]
