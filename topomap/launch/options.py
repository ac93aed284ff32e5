"""What a user can choose about a launch, apart from the plan and the launcher."""

from dataclasses import dataclass
from typing import Literal

GpuVisibility = Literal["own", "all", "untouched"]
"""`own` hides the other GPUs. `all` lists a rank's own first, which keeps CUDA IPC and NCCL working."""


@dataclass(frozen=True)
class Variable:
    """One change to a rank's environment. `prepend` joins the value to an inherited one with a colon."""

    name: str
    value: str = ""
    action: Literal["set", "unset", "prepend"] = "set"


@dataclass(frozen=True)
class LaunchOptions:
    """`mpi` is the library that the program uses, one of MPI_NAMES, where it is known.

    `variables` go to every rank, after the plan's own. The wrapper sets them, so the launcher never sees them.
    """

    mpi: str | None = None
    gpu_visibility: GpuVisibility = "own"
    variables: tuple[Variable, ...] = ()
