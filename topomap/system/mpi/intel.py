"""Intel MPI.

It learns a rank's NICs through libfabric's variables, which give way to its own (see `libfabric.py`). The variables
that pin ranks belong to its launcher.
"""

from topomap.system.mpi.libfabric import LIBFABRIC
from topomap.system.mpi.library import MpiLibrary
from topomap.system.mpi.ucx import UCX


class IntelMpi(MpiLibrary):
    name = launcher = "intelmpi"
    banners = (r"Intel\(R\) MPI Library ([0-9.]+)",)
    sonames = ("libmpi.so.12",)
    root_variable = "I_MPI_ROOT"
    # It reaches UCX only through libfabric's provider for InfiniBand.
    transports = {"tcp": (LIBFABRIC,), "verbs": (UCX, LIBFABRIC)}
    reserved = {"placement": r"I_MPI_PIN(_.*)?|I_MPI_PERHOST", "launcher": r"I_MPI_HYDRA_.*"}
    # Its own threshold for the single copy is not known, so advice compares with always and never copying once.
    spellings = {
        "single-copy": {"I_MPI_SHM_CMA": "1", "I_MPI_SHM_CMA_THRESHOLD": "{}"},
        "no-single-copy": {"I_MPI_SHM_CMA": "0"},
    }
