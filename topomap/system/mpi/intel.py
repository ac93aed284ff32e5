"""Intel MPI. It learns its NICs through libfabric."""

from topomap.system.mpi.library import MpiLibrary


class IntelMpi(MpiLibrary):
    name = launcher = "intelmpi"
    banners = (r"Intel\(R\) MPI Library ([0-9.]+)",)
    sonames = ("libmpi.so.12",)
    root_variable = "I_MPI_ROOT"
    reserved = {"placement": r"I_MPI_PIN(_.*)?|I_MPI_PERHOST", "launcher": r"I_MPI_HYDRA_.*"}
    spellings = {
        "single-copy": {"I_MPI_SHM_CMA": "1", "I_MPI_SHM_CMA_THRESHOLD": "{}"},
        "no-single-copy": {"I_MPI_SHM_CMA": "0"},
    }
