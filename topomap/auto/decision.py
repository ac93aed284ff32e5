"""What the planner found for a job, on its way from the planner's process to the summary and the history."""

from dataclasses import dataclass
from pathlib import Path

import msgspec


@dataclass(frozen=True)
class Decision:
    """Each pair has the figure for the launcher's order, and then that for the chosen one.

    `planning_s` is how long the ranks waited, and `speedup` is that of communication, as predicted. With
    `is_same_link`, one link is the busiest in both orders. `notes` say what was assumed or passed over.
    With `held_by_gpus`, the ranks stayed, and --ignore-gpus would let more of them move.
    """

    planning_s: float
    moved: int
    speedup: float
    between_hosts_bytes: tuple[float, float]
    busiest_link_bytes: tuple[float, float]
    is_same_link: bool
    hosts: int
    switches_known: bool
    leaders_pay: bool
    held_by_gpus: bool
    extrapolated_from: tuple[int, ...]
    notes: tuple[str, ...]


def write_decision(run_folder: Path, ranks: int, decision: Decision) -> None:
    _file(run_folder, ranks).write_bytes(msgspec.msgpack.encode(decision))


def read_decision(run_folder: Path, ranks: int) -> Decision | None:
    """None if no planner came that far."""
    try:
        return msgspec.msgpack.decode(_file(run_folder, ranks).read_bytes(), type=Decision)
    except (OSError, msgspec.MsgspecError):
        return None


def _file(run_folder: Path, ranks: int) -> Path:
    return run_folder / f"decision-{ranks}"
