"""Tells network libraries which cards a rank uses. docs/advice.md says where each variable was checked.

Only Open MPI's TCP transport takes weights. The others split evenly, so they are told how many cards are worth it.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from topomap.launch.job import Job, Share
from topomap.launch.options import LaunchOptions
from topomap.launch.variables import Variable
from topomap.machine.fabric import Fabric
from topomap.machine.node import Nic
from topomap.place.devices import card_rate, measured_rail

_VERBS = ("infiniband", "roce")

# Open MPI gives an interface that has no weight its speed in Mbit/s, and takes a weight of 0 as not set.
_WEIGHT_SCALE = 100_000_000
# Small messages take the interfaces of least latency. One that has no figure counts as 100.
_FIRST_LATENCY, _OTHER_LATENCY = 10, 50
_PARAMETER_FILES = "OMPI_MCA_mca_base_param_files"
_EXCLUSION = re.compile(rb"^\s*btl_tcp_if_exclude\s*=", re.M)


def card_variables(job: Job, options: LaunchOptions) -> list[list[Variable]]:
    """For each of `job.shares`. Where the library is not known, each one's variables are set."""
    fabric = job.plan.cluster.fabric
    # Hosts with different networks must be left to find the one that they share.
    alike = len({tuple(sorted({card.fabric for card in share.cards})) for share in job.shares}) == 1
    cray = _cray(job) if alike and options.mpi in (None, "cray") else []
    confine = fabric is not None and not _site_excludes_interfaces()
    # Sender and receiver each go by their own setting, so MPICH stripes in all ranks or in none.
    stripe = all(_spreads_over_all_cards(share) for share in job.shares)
    found = []
    for share in job.shares:
        variables = [Variable("TOPOMAP_NICS", ",".join(share.binding.nics))] if share.cards else []
        if alike and len({card.fabric for card in share.cards}) == 1:
            if share.cards[0].fabric in _VERBS:
                variables += _verbs(share, fabric)
            if len(job.names) > 1 and _has_choice_of_interface(share):
                variables += _sockets(share, fabric)
                if options.mpi in (None, "openmpi4", "openmpi5"):
                    variables += _open_mpi_tcp(share, fabric, confine=confine)
            if options.mpi in (None, "mpich"):
                variables += _mpich(share, stripe=stripe)
        found.append([*variables, *cray])
    return found


def _weights(share: Share) -> tuple[float, ...]:
    return share.binding.nic_weights or tuple(1 / len(share.cards) for _ in share.cards)


def _best_even_split(rates: Sequence[float]) -> int:
    """Over how many of the fastest cards an even split is quickest, given that it waits for the slowest of them."""
    ordered = sorted(rates, reverse=True)
    return max(range(1, len(ordered) + 1), key=lambda count: (count * ordered[count - 1], count))


def _even_cards(share: Share, fabric: Fabric | None) -> list[Nic]:
    """The choice goes by the rails' own rates and not by the rank's place, so that all ranks keep the same rails."""
    cards = sorted(share.cards, key=lambda card: (-card_rate(card, fabric), card.name))
    return cards[: _best_even_split([card_rate(card, fabric) for card in cards])]


def _ucx(share: Share, devices: list[str]) -> list[Variable]:
    """UCX takes the nearest of its devices first."""
    variables = [Variable("UCX_NET_DEVICES", ",".join(devices))]
    if len(devices) > 1:
        variables.append(Variable("UCX_MAX_RNDV_RAILS", str(min(len(devices), _best_even_split(_weights(share))))))
    return variables


def _verbs(share: Share, fabric: Fabric | None) -> list[Variable]:
    ports = [f"{card.name}:{card.port}" for card in _even_cards(share, fabric)]
    # Without the equals sign NCCL takes names as prefixes, and mlx5_1 selects mlx5_10 too.
    variables = [*_ucx(share, ports), Variable("NCCL_IB_HCA", "=" + ",".join(ports))]
    if len(share.cards) == 1:
        variables.append(Variable("FI_VERBS_DEVICE_NAME", share.cards[0].name))
    return variables


def _has_choice_of_interface(share: Share) -> bool:
    interfaces = [card for card in share.node.nics if card.active and card.interface]
    return len(interfaces) > 1 and all(card in interfaces for card in share.cards)


def _proven(share: Share, fabric: Fabric | None) -> bool:
    """An Ethernet card that is up may lead nowhere, so a library is confined to it only once a probe has crossed it."""
    return all(card.fabric == "ethernet" and measured_rail(card, fabric) for card in share.cards)


def _sockets(share: Share, fabric: Fabric | None) -> list[Variable]:
    if not _proven(share, fabric):
        return []
    interfaces = [card.interface for card in _even_cards(share, fabric)]
    return [
        *_ucx(share, interfaces),
        Variable("FI_TCP_IFACE", interfaces[0]),
        Variable("NCCL_SOCKET_IFNAME", "=" + ",".join(interfaces)),
    ]


def _site_excludes_interfaces() -> bool:
    """Open MPI refuses a list of interfaces to include where one of its files has a list to exclude."""
    prefixes = [Path(path).resolve().parent.parent for path in map(shutil.which, ("mpirun", "ompi_info")) if path]
    files = [
        *map(Path, os.environ.get(_PARAMETER_FILES, "").split(",")),
        Path(os.environ.get("HOME", "/"), ".openmpi/mca-params.conf"),
        *(folder / "openmpi-mca-params.conf" for folder in [Path("/etc/openmpi"), *(p / "etc" for p in prefixes)]),
    ]
    for file in files:
        with contextlib.suppress(OSError):
            if _EXCLUSION.search(file.read_bytes()):
                return True
    return False


def _open_mpi_tcp(share: Share, fabric: Fabric | None, *, confine: bool) -> list[Variable]:
    if share.cards[0].fabric not in ("ethernet", "roce") or not all(card_rate(card, fabric) for card in share.cards):
        return []
    # Otherwise the interface that takes the small messages would take all of each large one too.
    variables = [Variable("OMPI_MCA_pml_ob1_use_all_rdma", "1")] if len(share.cards) > 1 else []
    if confine and _proven(share, fabric):
        variables += [
            Variable("OMPI_MCA_btl_tcp_if_include", ",".join(sorted(card.interface for card in share.cards))),
            Variable("OMPI_MCA_btl_tcp_if_exclude", action="unset"),
        ]
    for position, (card, weight) in enumerate(zip(share.cards, _weights(share), strict=True)):
        variables += [
            Variable(f"OMPI_MCA_btl_tcp_bandwidth_{card.interface}", str(max(1, round(weight * _WEIGHT_SCALE)))),
            Variable(f"OMPI_MCA_btl_tcp_latency_{card.interface}", str(_OTHER_LATENCY if position else _FIRST_LATENCY)),
        ]
    return variables


def _provider_cards(share: Share) -> list[str]:
    """The cards that the libfabric provider of the rank's first card sees, in the order in which MPICH counts them."""
    kind = share.cards[0].fabric
    kinds = _VERBS if kind in _VERBS else (kind,)
    return sorted(card.name for card in share.node.nics if card.active and card.fabric in kinds)


def _spreads_over_all_cards(share: Share) -> bool:
    """MPICH chooses the further cards itself, so it may stripe only where it cannot choose a wrong one."""
    return bool(share.cards) and _best_even_split(_weights(share)) == len(_provider_cards(share))


def _mpich(share: Share, *, stripe: bool) -> list[Variable]:
    first, visible = share.cards[0], _provider_cards(share)
    chosen_by_name = first.fabric in _VERBS and len(share.cards) == 1
    if first.fabric == "ethernet" or chosen_by_name or len(visible) < 2 or first.name not in visible:
        return []
    variables = [Variable("MPIR_CVAR_CH4_OFI_PREF_NIC", str(visible.index(first.name)))]
    if stripe:
        variables += [
            Variable("MPIR_CVAR_CH4_OFI_MAX_NICS", str(len(visible))),
            Variable("MPIR_CVAR_CH4_OFI_ENABLE_MULTI_NIC_STRIPING", "1"),
        ]
    return variables


def _cray(job: Job) -> list[Variable]:
    """Cray MPICH takes one map from cards to local ranks. Where hosts need different maps, it chooses by itself."""
    if not all(share.cards and share.cards[0].fabric == "slingshot" and share.cards[0].active for share in job.shares):
        return []
    if all(len(_provider_cards(share)) == 1 for share in job.shares):
        return []
    card_of_share = [_provider_cards(share).index(share.cards[0].name) for share in job.shares]
    maps = {tuple(card_of_share[share] for share in job.share[ranks].tolist()) for ranks in job.ranks_by_host}
    if len(maps) > 1:
        # NUMA, which some sites set for everybody, ends a job in MPI_Init if any rank has CPUs on two NUMA nodes.
        confined = all(len(share.node.homes(share.binding.cpus)) == 1 for share in job.shares)
        return [Variable("MPICH_OFI_NIC_POLICY", "NUMA" if confined else "BLOCK")]
    ranks_of: dict[int, list[str]] = {}
    for local_rank, card in enumerate(maps.pop()):
        ranks_of.setdefault(card, []).append(str(local_rank))
    mapping = ";".join(f"{card}:{','.join(ranks)}" for card, ranks in sorted(ranks_of.items()))
    return [Variable("MPICH_OFI_NIC_POLICY", "USER"), Variable("MPICH_OFI_NIC_MAPPING", mapping)]
