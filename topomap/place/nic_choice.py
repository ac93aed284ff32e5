"""Limits a plan to the NICs that `--nics` names, or else to those that the inherited settings allow."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from topomap.base.errors import TopomapError, notice, quoted
from topomap.machine.cluster import Cluster
from topomap.machine.node import Node
from topomap.model.devices import fabric_nics, rail_nics
from topomap.place.options import PlanOptions
from topomap.system.mpi.settings import inherited_settings, nic_limits
from topomap.system.nic import NICS_OPTION, Nic


def with_chosen_nics(cluster: Cluster, options: PlanOptions) -> Cluster:
    """Marks the NICs of the node types, so that the plan records what limited it."""
    settings = inherited_settings(nic_limits())
    # The cluster may be that of an earlier plan, whose marks go.
    types = [_with_nics(node, [_marked(nic, options.nic_names) for nic in node.nics]) for node in cluster.types]
    if options.nic_names:
        _check_names(cluster, options.nic_names)
        _notice_unmet_names(types, cluster, settings)
        return replace(cluster, types=tuple(types))
    chosen = [within_settings(node, settings) for node in types]
    rails = [{nic.name for nic in rail_nics(node, cluster.fabric)} for node in types]
    lost = [nic for node, own in zip(chosen, rails, strict=True) for nic in node.nics if nic.name in own]
    if len(cluster.hosts) > 1 and (words := exclusions(lost)):
        notice(f"the plan leaves out {words}")
    return replace(cluster, types=tuple(chosen))


def within_settings(node: Node, settings: Mapping[str, str]) -> Node:
    """Adds each setting to the `excluded_by` of the NICs that it shuts out.

    One that would leave nothing is meant for other nodes, or contradicts an earlier one, and is passed over.
    """
    nics = list(node.nics)
    for name, limit in nic_limits().items():
        value = settings.get(name)
        if value and any(nic.usable and limit.covers(nic) and limit.admits(value, nic) for nic in nics):
            shut_out = [nic for nic in nics if limit.shuts_out(value, nic) and name not in nic.excluded_by]
            nics = [replace(nic, excluded_by=(*nic.excluded_by, name)) if nic in shut_out else nic for nic in nics]
    return _with_nics(node, nics)


def exclusions(nics: Sequence[Nic]) -> str:
    """Those that are shut out and why, in words; empty if none is."""
    names = dict.fromkeys(nic.name for nic in nics if nic.excluded_by)
    causes = dict.fromkeys(cause for nic in nics for cause in nic.excluded_by)
    return f"{', '.join(names)}, because of {' and '.join(causes)}" if names else ""


def _with_nics(node: Node, nics: list[Nic]) -> Node:
    return node if tuple(nics) == node.nics else replace(node, nics=tuple(nics))


def _marked(nic: Nic, names: Collection[str]) -> Nic:
    """As `--nics` leaves it. With no names, it has no marks."""
    named = not nic.names.isdisjoint(names)
    return replace(nic, named=named, excluded_by=(NICS_OPTION,) if names and not named else ())


def _check_names(cluster: Cluster, names: Collection[str]) -> None:
    active = [[nic for nic in node.nics if nic.active] for node in cluster.types]
    everywhere = [nic for nics in active for nic in nics]
    for name in names:
        if not any(name in nic.names for nic in everywhere):
            raise TopomapError(
                f"{NICS_OPTION} names {quoted(name)}, which is absent or down on every host", hint=_offer(everywhere)
            )
    for node_type, host in {host.type: host for host in reversed(cluster.hosts)}.items():
        if all(nic.names.isdisjoint(names) for nic in active[node_type]):
            raise TopomapError(
                f"{NICS_OPTION} names no NIC that is up on {quoted(host.name)}", hint=_offer(active[node_type])
            )


def _offer(nics: list[Nic]) -> str:
    return f"the NICs that are up: {', '.join(dict.fromkeys(nic.name for nic in nics)) or 'none'}"


def _notice_unmet_names(nodes: list[Node], cluster: Cluster, settings: Mapping[str, str]) -> None:
    used = [nic for node in nodes for nic in fabric_nics(node, cluster.fabric)]
    if unused := dict.fromkeys(nic.name for node in nodes for nic in node.nics if nic.usable and nic not in used):
        notice(f"a plan uses one kind of network, so it leaves out {', '.join(unused)}, which {NICS_OPTION} names")
    # Another list than the option's is contradicted whether it is narrower or wider.
    alike = [nic for node in nodes for nic in node.nics if nic.active and any(nic.fabric == u.fabric for u in used)]
    for name, value in settings.items():
        out = [nic for nic in alike if nic_limits()[name].shuts_out(value, nic)]
        if out and out != [nic for nic in alike if not nic.named]:
            notice(f"{name} is {quoted(value)} and stays so; unset it if its library is to follow {NICS_OPTION}")
