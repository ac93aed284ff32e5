"""What a user can choose about a launch, apart from the plan and the launcher."""

from dataclasses import dataclass
from typing import Literal

from topomap.launch.variables import Variable

GpuVisibility = Literal["own", "all", "untouched"]
"""`own` hides the other GPUs. `all` lists a rank's own first, which keeps CUDA IPC and NCCL working."""


@dataclass(frozen=True)
class LaunchOptions:
    """`mpi` is the library that the program uses, one of MPI_NAMES, where it is known.

    `variables` go to every rank, after the plan's own. The wrapper sets them, so the launcher never sees them.
    """

    mpi: str | None = None
    gpu_visibility: GpuVisibility = "own"
    variables: tuple[Variable, ...] = ()
