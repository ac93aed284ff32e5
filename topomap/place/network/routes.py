"""Which links carry a flow: all routes with the fewest hops, sharing it at each fork in proportion to bandwidth."""

import functools
from dataclasses import dataclass

import numpy as np

from topomap.base.values import ArrayValue, Bools, Floats, Int32s
from topomap.machine.fabric import Links
from topomap.place import libmatch
from topomap.system import matcher


@dataclass(frozen=True, eq=False)
class Routes(ArrayValue):
    """A graph whose vertices are terminals and then switches. A terminal stands for hosts that are cabled alike.

    Traffic passes only through `relays`. A link between two relays is `shared`; any other is a host's own cable.
    """

    terminal_of_host: Int32s
    names: tuple[str, ...]
    relays: Bools
    links: Links

    @functools.cached_property
    def terminals(self) -> int:
        return int(self.terminal_of_host.max()) + 1

    @functools.cached_property
    def shared(self) -> Bools:
        return self.relays[self.links.a] & self.relays[self.links.b]

    def as_struct(self) -> libmatch.RoutesStruct:
        links = self.links
        return libmatch.RoutesStruct.of(
            vertices=len(self.relays),
            terminals=self.terminals,
            links=len(links),
            relays=self.relays,
            a=links.a,
            b=links.b,
            bandwidth=links.bandwidth_bytes_per_s,
        )

    def sums(self, by_link: Floats) -> Floats:
        """The sum of a figure along the route between each two terminals; infinite where there is none."""
        sums = np.empty((self.terminals, self.terminals))
        matcher.call("network_route_sums", self.as_struct(), np.ascontiguousarray(by_link, float), sums)
        return sums

    def loads(self, demand: Floats) -> Floats:
        """What each link carries from a to b and from b to a, given what each terminal sends to each other."""
        loads = np.zeros((len(self.links), 2))
        matcher.call("network_route_loads", self.as_struct(), np.ascontiguousarray(demand, float), loads)
        return loads
