"""Fits a stored plan to the hosts and the launcher at hand."""

import dataclasses
import os

import numpy as np

from topomap.base.errors import TopomapError, notice
from topomap.launch.discover import discover
from topomap.launch.job import Job
from topomap.launch.launchers import moves_ranks_freely
from topomap.launch.launchers.expression import Inexpressible
from topomap.launch.request import Request
from topomap.machine.cluster import Cluster, Host
from topomap.machine.node import Node
from topomap.place.plan import Plan
from topomap.place.refit import refit
from topomap.system.launcher import Launcher
from topomap.system.nic import Nic
from topomap.system.schedulers.current import current_allocation

_HYDRA_REMOTE_SHELLS = ("I_MPI_HYDRA_BOOTSTRAP", "HYDRA_LAUNCHER", "HYDRA_BOOTSTRAP")


def fit_to_hosts(plan: Plan, request: Request) -> tuple[Plan, bool]:
    """Asks the allocated hosts, or outside a job the plan's own, what they are, and refits the plan to them.

    Also returns whether its stored files serve as they are. If it does not fit, a TopomapError says what differs.
    """
    job = Job(plan)
    names = _hosts_at_hand(job)
    described = discover(names, request.launcher, request.launcher_args)
    nodes = {id(node): node for node, _ in described}
    position = {key: index for index, key in enumerate(nodes)}
    hosts = (Host(name, position[id(node)], allowed) for name, (node, allowed) in zip(names, described, strict=True))
    fitted = _with_planned_devices(refit(plan, Cluster(tuple(nodes.values()), tuple(hosts))), plan)
    fitted = fit_to_launcher(fitted, request.launcher)
    return fitted, plan.cluster.named and _launch_facts(job) == _launch_facts(Job(fitted))


def fit_to_launcher(plan: Plan, launcher: Launcher) -> Plan:
    """Exchanges equal hosts so that they come in the allocation's order, if the launcher knows no other.

    Hydra starts its hosts through srun inside a Slurm job, and then gives the first host that it has seen to Slurm's
    first, whatever their names. Only MPICH's rank map gets round that.
    """
    if not _deals_in_slurm_order(launcher):
        return plan
    used, first_rank = np.unique(plan.host, return_index=True)
    as_seen = used[np.argsort(first_rank)]
    if np.array_equal(as_seen, used):
        return plan
    kinds = [(host.type, host.allowed) for host in plan.cluster.hosts]
    if plan.cluster.fabric is not None or [kinds[host] for host in as_seen] != [kinds[host] for host in used]:
        raise Inexpressible(
            f"inside a Slurm job, {launcher.title} takes the hosts in Slurm's order, and this plan needs another",
            hint="launch with --launcher slurm, or place with --within-nodes",
        )
    notice(f"inside a Slurm job, {launcher.title} takes the hosts in Slurm's order, so equal hosts change places")
    renamed = np.zeros(len(kinds), np.int32)
    renamed[as_seen] = used
    return dataclasses.replace(plan, host=renamed[plan.host])


def _deals_in_slurm_order(launcher: Launcher) -> bool:
    if launcher.name != "intelmpi" and moves_ranks_freely(launcher):
        return False
    allocation = current_allocation()
    through_srun = all(os.environ.get(name, "slurm") == "slurm" for name in _HYDRA_REMOTE_SHELLS)
    return through_srun and allocation is not None and allocation.scheduler == "slurm"


def _hosts_at_hand(job: Job) -> list[str]:
    allocation = current_allocation()
    if allocation is None:
        if not job.named:
            raise TopomapError(
                "this plan's hosts have no names yet, and this is not inside a batch job",
                hint="run it from a job script, or place it again with --hosts",
            )
        return job.names
    # Other schedulers' slots often count cores.
    if allocation.counts_ranks and allocation.ranks not in (None, job.ranks):
        raise TopomapError(
            f"the plan is for {job.ranks:,} ranks, and the job was allocated {allocation.ranks:,}",
            hint=f"ask for --ntasks={job.ranks}, or make a plan for this size",
        )
    return list(allocation.hosts)


def _launch_facts(job: Job) -> list[object]:
    """All that a launch takes from the hosts: their names, what Open MPI counts, and the job's CPUs and GPUs."""
    shares = [job.shares[job.share[ranks[0]]] for ranks in job.ranks_by_host]
    limits = [(share.node.cores, share.allowed) for share in shares]
    return [job.names, job.host.tolist(), limits]


def _with_planned_devices(fitted: Plan, plan: Plan) -> Plan:
    """Keeps what only the plan knows of each host: its measurements, and the places that the user gave for NICs."""
    planned_type = np.zeros(len(fitted.cluster.hosts), np.int32)
    planned_type[fitted.host] = np.array([host.type for host in plan.cluster.hosts])[plan.host]
    pairs = [(host.type, planned) for host, planned in zip(fitted.cluster.hosts, planned_type.tolist(), strict=True)]
    new_type = {pair: position for position, pair in enumerate(dict.fromkeys(pairs))}
    found, known = fitted.cluster.types, plan.cluster.types
    used = {name for binding in plan.bindings for name in binding.nics}
    types = (
        dataclasses.replace(found[a], nics=_with_addresses(known[b], found[a], used), profile=known[b].profile)
        for a, b in new_type
    )
    hosts = (dataclasses.replace(h, type=new_type[pair]) for h, pair in zip(fitted.cluster.hosts, pairs, strict=True))
    cluster = Cluster(tuple(types), tuple(hosts), plan.cluster.fabric, source=plan.cluster.source)
    return dataclasses.replace(fitted, cluster=cluster)


def _with_addresses(planned: Node, found: Node, used: set[str]) -> tuple[Nic, ...]:
    """`lstopo` exports no addresses, and without them a list for UCX would shut TCP out.

    The plan's Ethernet rails stay as they are, since an address would vouch for weights that came from PCI slots.
    """
    addressed = {nic.interface for nic in found.nics if nic.addressed}
    return tuple(
        dataclasses.replace(nic, addressed=nic.interface in addressed)
        if nic.name not in used or nic.fabric == "infiniband"
        else nic
        for nic in planned.nics
    )
