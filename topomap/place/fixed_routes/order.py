"""What the search for each kind of network finds."""

from dataclasses import dataclass

from topomap.base.values import Int64s


@dataclass(frozen=True)
class HostOrder:
    """The ranks of each host go to its `new_host`. The times are those of the busiest link under fixed routes."""

    new_host: Int64s
    before_s: float
    after_s: float
