"""MVAPICH. Its variables begin with MV2_ in version 2, and with MVP_ in later ones."""

from topomap.system.environment import Variable
from topomap.system.mpi.layer import Limit
from topomap.system.mpi.library import MpiLibrary
from topomap.system.nic import VERBS_KINDS


class Mvapich(MpiLibrary):
    name = "mvapich"
    banners = (r"MVAPICH[^\s:]*\s*(?:Version\s*)?:?\s*([0-9.]+)",)
    sonames = ("libmpi.so.12",)
    launcher = "mpich"
    pmi2_needs_blocks = True
    required = tuple(
        Variable(name, "0", reason="MVAPICH would bind the rank again in MPI_Init")
        for name in ("MV2_ENABLE_AFFINITY", "MVP_ENABLE_AFFINITY")
    )
    limits = {"MV2_IBA_HCA": Limit(VERBS_KINDS, lambda value, nic: nic.device in value.split(":"))}
    reserved = {"placement": r"(MV2|MVP)_(CPU_MAPPING|CPU_BINDING_\w+|HYBRID_BINDING_POLICY)"}
