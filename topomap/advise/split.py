"""Whether the split of ranks and threads gives each NIC's NUMA node ranks of its own (S. Didelot, thesis, 2014)."""

import numpy as np

from topomap.advise.inputs import NOTHING_CROSSES, Advice, AdviceInputs, NoEvidence
from topomap.base.indexes import Indexes, format_list
from topomap.base.units import counted, format_bytes
from topomap.machine.node import Node
from topomap.model.host import HostSlots
from topomap.model.links import off_host_bytes


def advise(inputs: AdviceInputs) -> Advice:
    job = inputs.job
    sent_bytes = np.bincount(job.host, off_host_bytes(inputs.flows, job.host)[0])
    if not sent_bytes.any():
        raise NoEvidence(NOTHING_CROSSES)
    host = int(sent_bytes.argmax())
    local = job.resources_on(host)
    node = local[0].node
    domains = _nic_domains(inputs.plan.target.host_slots[host])
    cores = len({node.core_of[cpu] for rank in local for cpu in rank.binding.cpus})
    reached = [[domain for domain in domains if not set(domain).isdisjoint(rank.binding.cpus)] for rank in local]
    straddling = sum(len(own) > 1 for own in reached)
    figures: dict[str, float] = {"card_domains": len(domains), "ranks_per_node": len(local), "straddling": straddling}
    evidence: tuple[str, ...] = (
        f"{job.names[host]} sends {format_bytes(sent_bytes[host])} to other hosts, from {counted(len(local), 'rank')} "
        f"on {counted(cores, 'core')}. Its NICs are in {counted(len(domains), 'NUMA node')}: CPUs "
        f"{'; '.join(map(format_list, domains))}.",
    )
    if not straddling:
        return Advice("The split of ranks and threads suits the NICs.", evidence, figures)
    ranks = -(-len(local) // len(domains)) * len(domains)
    if ranks == len(local):
        ranks += len(domains)
    threads = max(cores // ranks, 1)
    evidence += (
        f"{counted(straddling, 'rank has', 'ranks have')} threads in several of them, so some buffers are far from "
        f"whichever NIC carries them. {_far_loss(node)}",
        "Another number of ranks has other traffic: trace it again, and time both.",
    )
    return Advice(
        f"Try {counted(ranks, 'rank')} per node with {counted(threads, 'thread')} each.",
        evidence,
        figures | {"wanted_ranks_per_node": ranks, "wanted_threads_per_rank": threads},
        commands=(f"topomap place ... --ranks-per-node {ranks} --threads-per-rank {threads}",),
    )


def _nic_domains(slots: HostSlots) -> list[Indexes]:
    """The CPUs of each NUMA node that has a NIC."""
    node, nics = slots.node, slots.nics
    if not nics:
        raise NoEvidence("the plan's node lists no active NIC; describe it with `topomap probe`")
    if unknown := [nic.name for nic in nics if not nic.near_cpus]:
        raise NoEvidence(f"the NUMA node of {unknown[0]} is unknown; place with --device-node {unknown[0]}=NODE")
    homes = {nic.near_cpus: tuple(home.os_index for home in node.homes(nic.near_cpus)) for nic in nics}
    return sorted({node.cpus_nearest(numa_nodes) or cpus for cpus, numa_nodes in homes.items()})


def _far_loss(node: Node) -> str:
    rates: dict[str, list[float]] = {nic.name: [] for nic in node.nics}
    for path in node.profile.devices:
        if path.device in rates and not path.inferred:
            rates[path.device].append(min(path.send_bytes_per_s, path.receive_bytes_per_s))
    losses = [1 - min(own) / max(own) for own in rates.values() if len(own) > 1]
    if not losses:
        return "Published losses reach 40%; `topomap probe io` measures this node's."
    return f"The probe lost up to {max(losses):.0%} that way."
