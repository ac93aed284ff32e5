"""The slots of one host: what each is bound to, and the tree of costs between them."""

from dataclasses import dataclass

from topomap.base.errors import TopomapError
from topomap.base.units import counted
from topomap.machine.fabric import Fabric
from topomap.model.devices import distance_table
from topomap.model.host import HostSlots, cpus_of, hierarchy
from topomap.place.options import Options
from topomap.place.plan import Binding
from topomap.place.slots.devices import choose_gpus, choose_memory
from topomap.place.slots.resources import Resources
from topomap.place.slots.shares import carve


@dataclass(frozen=True, eq=False)
class HostLayout:
    """Hosts with the same resources and number of ranks share one instance.

    `bindings` are in the order of the slots and have no NIC yet, since that depends on the traffic.
    """

    resources: Resources
    slots: HostSlots
    bindings: tuple[Binding, ...]


def lay_out(resources: Resources, ranks: int, width: int, options: Options, fabric: Fabric | None) -> HostLayout:
    node = resources.node
    _check_gpus(resources, ranks, options.gpus_per_rank or 0)
    shares = carve(resources, ranks, width, options)
    shares = [shares[index] for index in hierarchy(node, [cpus_of(share) for share in shares]).depth_first()]
    cpu_sets = [cpus_of(share) for share in shares]
    gpus = choose_gpus(distance_table(node, cpu_sets, resources.gpus), options.gpus_per_rank)
    bindings = tuple(
        Binding(
            cpus,
            share,
            *choose_memory(node, resources.memories, cpus, options.memory),
            gpus=tuple(resources.gpus[column].name for column in columns),
        )
        for cpus, share, columns in zip(cpu_sets, shares, gpus, strict=True)
    )
    return HostLayout(resources, HostSlots(node, fabric, tuple(cpu_sets)), bindings)


def _check_gpus(resources: Resources, ranks: int, each: int) -> None:
    """Ranks may share their one GPU, but several each must be their own."""
    if len(resources.gpus) < (ranks * each if each > 1 else each):
        raise TopomapError(
            f"a node with {counted(len(resources.gpus), 'usable GPU')} cannot give {each} to each of its "
            f"{counted(ranks, 'rank')}",
            hint="lower --gpus-per-rank or --ranks-per-node, or export the node with `lstopo --whole-io`",
        )
