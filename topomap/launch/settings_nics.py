"""Tells network libraries which NICs a rank uses. docs/advice.md says where each variable was checked.

Only Open MPI's TCP transport takes weights. The others split evenly, so they are told how many NICs are worth it.
"""

import dataclasses
from collections.abc import Sequence

from topomap.base.errors import notice
from topomap.launch import nic_evidence as chosen
from topomap.launch.job import Job, RankResources
from topomap.launch.nic_evidence import Evidence
from topomap.launch.options import LaunchOptions
from topomap.machine.fabric import Fabric
from topomap.machine.nic_limits import LIMITS, has_own_provider, shuts_out, ucx_has_transport, within_settings
from topomap.model.devices import has_known_verbs, measured_rail, nic_rate
from topomap.place.nic_choice import NICS_OPTION, exclusions
from topomap.system.environment import Variable
from topomap.system.network_settings import inherited_settings
from topomap.system.nic import TCP_KINDS, VERBS_KINDS, Nic

# Open MPI gives an interface that has no weight its speed in Mbit/s, and takes a weight of 0 as not set.
_WEIGHT_SCALE = 100_000_000
# Small messages take the interfaces of least latency. One that has no figure counts as 100.
_FIRST_LATENCY, _OTHER_LATENCY = 10, 50
# UCX counts lanes, of which one fast port has several, so fewer than its default would not fill even one NIC.
_UCX_LANES = 2
# Released versions stop counting here, before they sort.
_MPICH_MOST_NICS = 8
_WATCHED = dict.fromkeys((*LIMITS, *chosen.CHOICES))


def nic_variables(job: Job, options: LaunchOptions) -> list[list[Variable]]:
    """For each of `job.resources`. Where the library is not known, each one's variables are set."""
    given = {entry.name: entry.value for entry in options.variables if entry.value and entry.name in _WATCHED}
    settings = inherited_choices() | given
    shares = _within(job.resources, settings)
    found = [_own_list(share) for share in shares]
    if shut_out := exclusions([nic for share in shares for nic in share.nics]):
        if len(job.names) > 1:
            notice(f"the plan counts on NICs that are now shut out: {shut_out}; libraries are left to choose")
        return found
    # Hosts with different networks must be left to find the one that they share.
    if len({nic.fabric for share in shares for nic in share.nics}) != 1 or not all(share.nics for share in shares):
        return found
    evidence = [Evidence(share, job.plan.cluster.fabric, job.plan.options.one_card, settings) for share in shares]
    tellers = [_ucx, _nccl, _libfabric]
    if len(job.names) > 1 and options.mpi in (None, "openmpi4", "openmpi5"):
        tellers += [_open_mpi_list, _open_mpi_weights]
    by_library = [[tell(own) for own in evidence] for tell in tellers]
    if options.mpi in (None, "mpich"):
        by_library.append(_mpich(evidence))
    if options.mpi in (None, "cray"):
        by_library.append([_cray(job, evidence)] * len(shares))
    # A rank that is confined might not reach one that is not, and so takes another NIC.
    for by_share in filter(all, by_library):
        found = [[*variables, *more] for variables, more in zip(found, by_share, strict=True)]
    return found


def inherited_choices() -> dict[str, str]:
    """The settings found here that bear on the choice of NICs."""
    return inherited_settings(_WATCHED)


def _within(shares: list[RankResources], settings: dict[str, str]) -> list[RankResources]:
    """The plan may have been made without these settings. `--nics` outranks them."""
    nodes = {id(share.node): share.node for share in shares}
    limited = {
        key: node if any(nic.named for nic in node.nics) else within_settings(node, settings)
        for key, node in nodes.items()
    }
    return [dataclasses.replace(share, node=limited[id(share.node)]) for share in shares]


def _own_list(share: RankResources) -> list[Variable]:
    names = [nic.name for nic in share.nics if not nic.excluded_by]
    return [Variable("TOPOMAP_NICS", ",".join(names), reason="the rank's NICs, best first")] if names else []


def _weights(share: RankResources) -> tuple[float, ...]:
    return share.binding.nic_weights or tuple(1 / len(share.nics) for _ in share.nics)


def _best_even_split(rates: Sequence[float]) -> int:
    """Over how many of the fastest NICs an even split is quickest, given that it waits for the slowest of them."""
    ordered = sorted(rates, reverse=True)
    return max(range(1, len(ordered) + 1), key=lambda count: (count * ordered[count - 1], count))


def _even_nics(rails: list[Nic], fabric: Fabric | None) -> list[Nic]:
    """The choice goes by the rails' own rates and not by the rank's place, so that all ranks keep the same rails."""
    nics = sorted(rails, key=lambda nic: (-nic_rate(nic, fabric), nic.name))
    if not nics or any(nic.named or not measured_rail(nic, fabric) for nic in nics):
        return nics
    return nics[: _best_even_split([nic_rate(nic, fabric) for nic in nics])]


def _ports(evidence: Evidence, choices: Sequence[str]) -> list[str]:
    return [f"{nic.device}:{nic.port}" for nic in _even_nics(evidence.verbs_rails(choices), evidence.fabric)]


def _socket_rails(evidence: Evidence, choices: Sequence[str]) -> list[Nic]:
    """None where there is no choice of interface."""
    several = sum(bool(nic.active and nic.interface) for nic in evidence.share.node.nics) > 1
    return evidence.socket_rails(choices) if several else []


def _interfaces(evidence: Evidence, choices: Sequence[str]) -> list[str]:
    rails = _socket_rails(evidence, choices)
    by_tcp = all(nic.fabric in TCP_KINDS for nic in rails)
    return [nic.interface for nic in _even_nics(rails, evidence.fabric)] if by_tcp else []


def _ucx(evidence: Evidence) -> list[Variable]:
    """UCX takes the nearest of its devices first."""
    share, ports = evidence.share, _ports(evidence, chosen.UCX_CHOICES)
    devices = ports or ([] if evidence.has_unknown_rdma else _interfaces(evidence, chosen.UCX_CHOICES))
    if not devices:
        return []

    def harmless(name: str, value: str) -> bool:
        return name == "UCX_TLS" and ucx_has_transport(value, verbs=bool(ports))

    spare = _ucx_spare_interfaces(evidence) if ports else []
    reason = evidence.why(share.nics) + ", and the interfaces for TCP" * bool(spare)
    variables = evidence.defaults({"UCX_NET_DEVICES": ",".join(devices + spare)}, reason, chosen.UCX_CHOICES, harmless)
    if (lanes := min(len(devices), _best_even_split(_weights(share)))) > _UCX_LANES:
        reason = "more rails are worth using than UCX's default of 2"
        variables += evidence.defaults({"UCX_MAX_RNDV_RAILS": str(lanes)}, reason, chosen.UCX_LANE_CHOICES, harmless)
    return variables


def _ucx_spare_interfaces(evidence: Evidence) -> list[str]:
    """The list holds for TCP too, which a UCX without verbs needs, as does a peer that was told to use nothing else.

    UCX warns of a listed interface that it cannot use.
    """
    if not ucx_has_transport(evidence.settings.get("UCX_TLS", "all"), verbs=False):
        return []
    own = {NICS_OPTION, *chosen.UCX_CHOICES}
    return [nic.interface for nic in evidence.share.node.nics if nic.addressed and own.isdisjoint(nic.excluded_by)]


def _nccl(evidence: Evidence) -> list[Variable]:
    """Without the equals sign NCCL takes names as prefixes, and mlx5_1 selects mlx5_10 too."""
    for name, choices, listed in (
        ("NCCL_IB_HCA", chosen.NCCL_VERBS_CHOICES, _ports),
        ("NCCL_SOCKET_IFNAME", chosen.NCCL_SOCKET_CHOICES, _interfaces),
    ):
        if devices := listed(evidence, choices):
            return evidence.defaults({name: "=" + ",".join(devices)}, evidence.why(evidence.share.nics), choices)
    return []


def _libfabric(evidence: Evidence) -> list[Variable]:
    reason = evidence.why(evidence.share.nics)
    if device := _libfabric_device(evidence):
        return evidence.defaults({"FI_VERBS_DEVICE_NAME": device}, reason, chosen.LIBFABRIC_VERBS_CHOICES)
    if interfaces := _interfaces(evidence, chosen.LIBFABRIC_TCP_CHOICES):
        return evidence.defaults({"FI_TCP_IFACE": interfaces[0]}, reason, chosen.LIBFABRIC_TCP_CHOICES)
    return []


def _libfabric_device(evidence: Evidence) -> str:
    """Before version 2 it takes one name, as a prefix, and it connects only through a device with an IP address."""
    rails = evidence.verbs_rails(chosen.LIBFABRIC_VERBS_CHOICES)
    if len(rails) != 1 or not rails[0].interface:
        return ""
    own = rails[0]
    others = [nic for nic in evidence.share.node.nics if nic.active and nic != own and nic.name != nic.interface]
    reachable = own.named or evidence.has_address(own) or not others
    return own.device if reachable and not any(nic.device.startswith(own.device) for nic in others) else ""


def _open_mpi_list(evidence: Evidence) -> list[Variable]:
    """Open MPI refuses a list of interfaces to include beside one to exclude."""
    rails = _socket_rails(evidence, chosen.OPEN_MPI_CHOICES)
    if not rails or any(nic.fabric not in TCP_KINDS and not (nic.named and nic.fabric == "roce") for nic in rails):
        return []
    values = {"OMPI_MCA_btl_tcp_if_include": ",".join(sorted(nic.interface for nic in rails))}
    return evidence.defaults(values, evidence.why(rails), chosen.OPEN_MPI_CHOICES)


def _open_mpi_weights(evidence: Evidence) -> list[Variable]:
    """Only a node that was described while it ran has its addresses, and rates that are its links' own."""
    share = evidence.share
    weighable = all(
        nic.fabric in ("roce", *TCP_KINDS) and evidence.has_address(nic) and nic_rate(nic, evidence.fabric)
        for nic in share.nics
    )
    if not weighable or sum(bool(nic.active and nic.interface) for nic in share.node.nics) < 2:
        return []
    # Weights would starve an interface that only another library's settings shut out.
    if not evidence.spares(chosen.OPEN_MPI_CHOICES):
        return []
    # Otherwise the interface that takes the small messages would take all of each large one too.
    values = {"OMPI_MCA_pml_ob1_use_all_rdma": "1"} if len(share.nics) > 1 else {}
    for position, (nic, weight) in enumerate(zip(share.nics, _weights(share), strict=True)):
        values[f"OMPI_MCA_btl_tcp_bandwidth_{nic.interface}"] = str(max(1, round(weight * _WEIGHT_SCALE)))
        values[f"OMPI_MCA_btl_tcp_latency_{nic.interface}"] = str(_OTHER_LATENCY if position else _FIRST_LATENCY)

    def harmless(name: str, value: str) -> bool:
        return name in chosen.OPEN_MPI_LISTS and not any(shuts_out(name, value, nic) for nic in share.nics)

    reason = "small messages take the first NIC, and large ones are split by the weights"
    return evidence.defaults(values, reason, chosen.OPEN_MPI_CHOICES, harmless)


def _provider_nics(evidence: Evidence) -> list[Nic]:
    """What the libfabric provider of the rank's first NIC lists, in MPICH's order. Empty if that is not known.

    MPICH counts PCI functions, and the verbs provider lists only the devices that have an IP address.
    """
    first, nics = evidence.share.nics[0], [nic for nic in evidence.share.node.nics if nic.active]
    if first.fabric in VERBS_KINDS:
        listed = [nic for nic in nics if nic.name != nic.interface]
        known = all(has_known_verbs(nic) and evidence.has_address(nic) for nic in listed)
    else:
        listed = [nic for nic in nics if nic.fabric == first.fabric]
        known = first.fabric in ("slingshot", "efa")
    functions = {nic.pci or nic.device for nic in listed}
    countable = known and first in listed and 1 < len(listed) == len(functions) <= _MPICH_MOST_NICS
    return sorted(listed, key=lambda nic: nic.name) if countable else []


def _above_libfabric(evidence: Evidence, values: dict[str, str], reason: str) -> list[Variable]:
    def harmless(name: str, value: str) -> bool:
        return name in chosen.PROVIDER_CHOICES and has_own_provider(value, evidence.share.nics[0])

    return evidence.defaults(values, reason, chosen.MPICH_CHOICES, harmless)


def _mpich(evidence: list[Evidence]) -> list[list[Variable]]:
    listed = [_provider_nics(own) for own in evidence]
    # Sender and receiver each go by their own setting, so MPICH stripes in all ranks or in none. It chooses the further
    # NICs itself, so it may stripe only where it cannot choose a wrong one.
    stripe = {_best_even_split(_weights(own.share)) for own in evidence} == set(map(len, listed)) == {len(listed[0])}
    found = []
    for own, nics in zip(evidence, listed, strict=True):
        first = own.share.nics[0]
        rails = own.verbs_rails if first.fabric in VERBS_KINDS else own.rails
        if not nics or not rails(chosen.MPICH_CHOICES) or _libfabric_device(own):
            return [[]]
        values = {"MPIR_CVAR_CH4_OFI_PREF_NIC": str(nics.index(first))}
        if stripe:
            values["MPIR_CVAR_CH4_OFI_MAX_NICS"] = str(len(nics))
            values["MPIR_CVAR_CH4_OFI_ENABLE_MULTI_NIC_STRIPING"] = "1"
        reason = "the rank's first NIC, as MPICH counts them" + "; every rank should use all of them" * stripe
        found.append(_above_libfabric(own, values, reason))
    return found


def _cray(job: Job, evidence: list[Evidence]) -> list[Variable]:
    """Cray MPICH takes one map from NICs to local ranks. Where hosts need different maps, it chooses by itself."""
    listed = [_provider_nics(own) for own in evidence]
    if evidence[0].share.nics[0].fabric != "slingshot" or not all(listed):
        return []
    if not all(own.rails(chosen.MPICH_CHOICES) for own in evidence):
        return []
    nic_of_share = [nics.index(own.share.nics[0]) for own, nics in zip(evidence, listed, strict=True)]
    maps = {tuple(nic_of_share[share] for share in job.resource_index[ranks].tolist()) for ranks in job.ranks_by_host}
    if len(maps) > 1:
        # NUMA ends a job in MPI_Init if any rank has CPUs on two NUMA nodes.
        confined = all(len(share.node.homes(share.binding.cpus)) == 1 for share in job.resources)
        values = {"MPICH_OFI_NIC_POLICY": "NUMA" if confined else "BLOCK"}
        return _above_libfabric(evidence[0], values, "hosts need different maps from NICs to ranks")
    ranks_of: dict[int, list[str]] = {}
    for local_rank, nic in enumerate(maps.pop()):
        ranks_of.setdefault(nic, []).append(str(local_rank))
    mapping = ";".join(f"{nic}:{','.join(ranks)}" for nic, ranks in sorted(ranks_of.items()))
    values = {"MPICH_OFI_NIC_POLICY": "USER", "MPICH_OFI_NIC_MAPPING": mapping}
    return _above_libfabric(evidence[0], values, "each local rank's first NIC")
