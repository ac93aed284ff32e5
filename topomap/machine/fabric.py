"""`Fabric`: the network between hosts."""

from dataclasses import dataclass, field

from topomap.base.values import ArrayValue, Floats, Int32s, Table
from topomap.machine.profile import Speed


@dataclass(frozen=True, eq=False)
class Links(Table):
    """Full-duplex cables; parallel ones are one row with their bandwidths added. An unknown figure is NaN."""

    a: Int32s
    b: Int32s
    bandwidth_bytes_per_s: Floats
    latency_ns: Floats


@dataclass(frozen=True, eq=False)
class HostMatrix(ArrayValue):
    """One-way figures from each of the fabric's hosts to each other. An unknown figure is NaN."""

    latency_ns: Floats
    bandwidth_bytes_per_s: Floats


@dataclass(frozen=True, eq=False)
class Fabric(ArrayValue):
    """A graph whose vertices are the hosts, in order, and then the switches. It may have cycles or several parts.

    `matrix` holds figures between hosts that a graph explains badly, such as those between sites. `rails` is the
    measured speed of each network interface, by name.
    """

    hosts: tuple[str, ...]
    switches: tuple[str, ...]
    links: Links
    matrix: HostMatrix | None = None
    rails: dict[str, Speed] = field(default_factory=dict)
    measured: bool = False
    source: str = field(default="", compare=False)
