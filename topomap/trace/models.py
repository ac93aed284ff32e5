"""Collective models: which algorithm a library picks for an operation, by its members and its size."""

from collections.abc import Callable

from topomap.system.mpi.detection import family_of
from topomap.trace import algorithms as alg
from topomap.trace import openmpi_choices
from topomap.trace.algorithms import Algorithm

Model = Callable[[str, int, float], Algorithm | None]
"""From the operation, the number of members and the bytes of one block. None: each member sends to all the others."""

_KIB = 1024


def direct(operation: str, members: int, block_bytes: float) -> Algorithm | None:
    """Data goes straight from whoever has it to whoever needs it."""
    if operation in ("bcast", "scatter", "scatterv"):
        return alg.linear_scatter
    if operation in ("reduce", "gather", "gatherv"):
        return alg.backwards(alg.linear_scatter)
    return None


def mpich(operation: str, members: int, block_bytes: float) -> Algorithm | None:
    """MPICH's classic choices, at the default values of its thresholds."""
    total_bytes = block_bytes * members
    power_of_two = members.bit_count() == 1
    match operation:
        case "barrier":
            return alg.dissemination_barrier
        case "bcast" if block_bytes < 12 * _KIB or members < 8:
            return alg.binomial_bcast
        case "bcast" if block_bytes < 512 * _KIB and power_of_two:
            return alg.in_pieces(alg.binomial_scatter, alg.doubling_allgather)
        case "bcast":
            return alg.in_pieces(alg.binomial_scatter, alg.ring_allgather)
        case "reduce" if block_bytes <= 2 * _KIB:
            return alg.backwards(alg.binomial_bcast)
        case "reduce":
            return alg.rabenseifner_reduce
        case "allreduce":
            return alg.doubling_allreduce if block_bytes <= 2 * _KIB else alg.rabenseifner_allreduce
        case "scatter":
            return alg.binomial_scatter
        case "gather":
            return alg.backwards(alg.binomial_scatter)
        case "allgather" | "allgatherv":
            short = total_bytes < (512 if power_of_two else 80) * _KIB
            return alg.doubling_allgather if short else alg.ring_allgather
        case "alltoall" if block_bytes <= 256 and members >= 8:
            return alg.bruck_alltoall
        case "reduce_scatter" if total_bytes < 512 * _KIB:
            return alg.halving_reduce_scatter
        case "scan":
            return alg.doubling_scan
    return direct(operation, members, block_bytes)


def openmpi(operation: str, members: int, block_bytes: float) -> Algorithm | None:
    """The default choices of Open MPI's `tuned` component, since version 4.1."""
    return openmpi_choices.choose(operation, members, block_bytes) or direct(operation, members, block_bytes)


MODELS: dict[str, Model] = {"direct": direct, "mpich": mpich, "openmpi": openmpi}


def model_for(mpi_library: str) -> str:
    """The name of the model nearest to a library, given as `Traffic.mpi_library`."""
    return family_of(mpi_library)
