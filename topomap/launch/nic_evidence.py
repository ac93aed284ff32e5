"""To which of a rank's NICs a library may be confined, and which inherited settings it is left to instead."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from topomap.launch.job import RankResources
from topomap.machine.fabric import Fabric
from topomap.model.devices import crossed_by_rdma, fabric_nics, has_known_verbs, measured_rail, rail_nics
from topomap.place.nic_choice import NICS_OPTION
from topomap.system.environment import Variable
from topomap.system.nic import Nic

# The settings with which a user or a site chooses a library's NICs, or makes some of them unusable.
UCX_CHOICES = (
    *("UCX_NET_DEVICES", "UCX_TLS", "UCX_MODULES", "UCX_IB_SUBNET_PREFIX", "UCX_IB_PKEY", "UCX_IB_GID_INDEX"),
    *("UCX_IB_ROCE_SUBNETS", "FI_UCX_DEVICES", "FI_UCX_TLS", "FI_MLX_DEVICES", "FI_MLX_TLS"),
)
UCX_LANE_CHOICES = (*UCX_CHOICES, "UCX_MAX_RNDV_RAILS", "UCX_MAX_RNDV_LANES")
NCCL_VERBS_CHOICES = ("NCCL_IB_HCA", "NCCL_IB_GID_INDEX", "NCCL_IB_PKEY")
NCCL_SOCKET_CHOICES = ("NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_COMM_ID")
# These count or name the NICs that libfabric lists, so a shorter list would change their meaning.
_ABOVE_LIBFABRIC = (
    *(
        f"{prefix}CH4_OFI_{name}"
        for prefix in ("MPIR_CVAR_", "MPIR_PARAM_", "MPICH_")
        for name in ("PREF_NIC", "MAX_NICS", "ENABLE_MULTI_NIC_STRIPING", "ENABLE_MULTI_NIC_HASHING")
    ),
    *("MPICH_OFI_NIC_POLICY", "MPICH_OFI_NIC_MAPPING", "MPICH_OFI_NUM_NICS", "I_MPI_OFI_NIC_LIST", "I_MPI_MULTIRAIL"),
)
LIBFABRIC_VERBS_CHOICES = ("FI_VERBS_DEVICE_NAME", "FI_VERBS_IFACE", "FI_VERBS_GID_IDX", *_ABOVE_LIBFABRIC)
LIBFABRIC_TCP_CHOICES = ("FI_TCP_IFACE", *_ABOVE_LIBFABRIC)
PROVIDER_CHOICES = ("FI_PROVIDER", "MPIR_CVAR_OFI_USE_PROVIDER", "MPICH_OFI_USE_PROVIDER")
MPICH_CHOICES = (*PROVIDER_CHOICES, "FI_CXI_DEVICE_NAME", "FI_EFA_IFACE", *LIBFABRIC_VERBS_CHOICES)
OPEN_MPI_LISTS = ("OMPI_MCA_btl_tcp_if_include", "OMPI_MCA_btl_tcp_if_exclude")
# The last two name the files of `mpirun --am` and `--tune`, which may hold either list.
OPEN_MPI_CHOICES = (*OPEN_MPI_LISTS, "OMPI_MCA_mca_base_param_file_prefix", "OMPI_MCA_mca_base_envar_file_prefix")

CHOICES = (
    *UCX_LANE_CHOICES,
    *NCCL_VERBS_CHOICES,
    *NCCL_SOCKET_CHOICES,
    *LIBFABRIC_TCP_CHOICES,
    *MPICH_CHOICES,
    *OPEN_MPI_CHOICES,
)


@dataclass(frozen=True)
class Evidence:
    """About one share. `settings` are the inherited ones, as far as they are known before the launch."""

    share: RankResources
    fabric: Fabric | None
    one_card: bool
    settings: Mapping[str, str]

    def spares(self, choices: Sequence[str]) -> bool:
        """Whether the library that has these settings can do without the NICs that are shut out.

        It can if an option or its own settings did that. Another library's settings are no reason.
        """
        node, own = self.share.node, {NICS_OPTION, *choices}
        nics = (nic if own.intersection(nic.excluded_by) else _restored(nic) for nic in node.nics)
        had = fabric_nics(dataclasses.replace(node, nics=tuple(nics)), self.fabric)
        return set(self.share.nics) <= set(had) and (self.one_card or had == fabric_nics(node, self.fabric))

    def rails(self, choices: Sequence[str]) -> list[Nic]:
        """The NICs for that library, or none if it would lose one that nothing is known against."""
        if not self.spares(choices):
            return []
        if self.one_card:
            return self.share.nics
        rails = rail_nics(self.share.node, self.fabric)
        slower = [nic for nic in fabric_nics(self.share.node, self.fabric) if nic not in rails]
        return list(rails) if all(measured_rail(nic, self.fabric) for nic in slower) else []

    def verbs_rails(self, choices: Sequence[str]) -> list[Nic]:
        rails = self.rails(choices)
        return rails if all(has_known_verbs(nic) and not self._in_doubt(nic) for nic in rails) else []

    def _in_doubt(self, nic: Nic) -> bool:
        if nic.named:
            return False
        # Where a probe has crossed other NICs and not this one, it may lead nowhere.
        uncrossed = self.fabric is not None and bool(self.fabric.rails) and not crossed_by_rdma(nic, self.fabric)
        # A stored node that has no vendors does not tell the ports of one PCI function apart either.
        merged = not nic.vendor and sum(bool(nic.pci) and other.pci == nic.pci for other in self.share.node.nics) > 1
        return uncrossed or merged or (nic.fabric == "roce" and self.has_unknown_rdma)

    @property
    def has_unknown_rdma(self) -> bool:
        """A library may well drive such a device, and it may be the best one."""
        return any(nic.usable and nic.fabric == "unknown" for nic in self.share.node.nics)

    def socket_rails(self, choices: Sequence[str]) -> list[Nic]:
        """An interface that is up may lead nowhere, so it must have been named or crossed by a probe."""
        rails = self.rails(choices)
        return rails if all(nic.interface and (nic.named or self.crossed(nic)) for nic in rails) else []

    def crossed(self, nic: Nic) -> bool:
        """Whether a probe got through the interface by TCP."""
        return self.fabric is not None and nic.interface in self.fabric.rails

    def has_address(self, nic: Nic) -> bool:
        return nic.addressed or self.crossed(nic)

    def why(self, nics: Iterable[Nic]) -> str:
        if self.one_card:
            return "the rank's NIC under --one-card"
        if all(nic.named for nic in nics):
            return f"named by {NICS_OPTION}"
        probed = self.fabric is not None and self.fabric.rails
        return "the rails that the network probe crossed" if probed else "every active port of the best fabric"

    def defaults(
        self,
        values: Mapping[str, str],
        reason: str,
        choices: Sequence[str],
        harmless: Callable[[str, str], bool] = lambda *_: False,
    ) -> list[Variable]:
        """Variables that a rank gets all together, and only if it inherits none of them and none of `choices`.

        A setting that is found here must be `harmless`, and ranks may then inherit that very value.
        """
        names = dict.fromkeys((*values, *choices))
        found = {name: self.settings[name] for name in names if name in self.settings}
        if any(name in values or not harmless(name, value) for name, value in found.items()):
            return []
        unless = tuple(f"{name}={found[name]}" if name in found else name for name in names)
        return [Variable(name, value, "default", reason, unless) for name, value in values.items()]


def _restored(nic: Nic) -> Nic:
    return dataclasses.replace(nic, excluded_by=())
