"""Cray MPICH, on Slingshot."""

from collections.abc import Iterator

from topomap.system.environment import Variable
from topomap.system.mpi.layer import JobNics, Protocol, Settings
from topomap.system.mpi.library import MpiLibrary, SingleCopy
from topomap.system.mpi.mpich import Mpich, numbered_nics, provider_nics


class CrayMpich(MpiLibrary):
    name = launcher = "cray"
    banners = (r"CRAY MPICH version ([0-9.]+)",)
    sonames = ("libmpi_cray.so.12", "libmpi_gnu.so.12")
    root_variable = "CRAY_MPICH_DIR"
    pmi = ()
    reserved = {"placement": r"MPICH_RANK_REORDER_(METHOD|FILE)"}

    def single_copy(self, protocol: Protocol, settings: Settings) -> SingleCopy:
        return SingleCopy(obstacle="Cray MPICH copies through XPMEM, which the probe does not measure")

    def job_variables(self, job: JobNics) -> Iterator[list[list[Variable]]]:
        ranks = job.ranks
        if ranks[0].nics[0].fabric == "slingshot" and all(provider_nics(r) and r.rails(Mpich.choices) for r in ranks):
            yield [numbered_nics(ranks[0], *_nic_policy(job))] * len(ranks)


def _nic_policy(job: JobNics) -> tuple[dict[str, str], str]:
    """Cray MPICH takes one map from NICs to local ranks. Where hosts need different maps, it chooses by itself."""
    first_nic = [provider_nics(rank).index(rank.nics[0]) for rank in job.ranks]
    maps = {tuple(first_nic[entry] for entry in host) for host in job.hosts}
    if len(maps) > 1:
        # NUMA ends a job in MPI_Init if any rank has CPUs on two NUMA nodes.
        policy = "BLOCK" if any(rank.spans_numa_nodes for rank in job.ranks) else "NUMA"
        return {"MPICH_OFI_NIC_POLICY": policy}, "hosts need different maps from NICs to ranks"
    ranks_of: dict[int, list[str]] = {}
    for local_rank, nic in enumerate(maps.pop()):
        ranks_of.setdefault(nic, []).append(str(local_rank))
    mapping = ";".join(f"{nic}:{','.join(ranks)}" for nic, ranks in sorted(ranks_of.items()))
    return {"MPICH_OFI_NIC_POLICY": "USER", "MPICH_OFI_NIC_MAPPING": mapping}, "each local rank's first NIC"
