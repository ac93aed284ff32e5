"""`MpiLibrary`: the base of each MPI library's class. Its defaults are those of a library that derives from MPICH."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from topomap.system.environment import Variable
from topomap.system.mpi.layer import Layer, Protocol, Settings
from topomap.system.mpi.libfabric import LIBFABRIC
from topomap.system.mpi.ucx import UCX
from topomap.system.process import Versioned


class SingleCopy(NamedTuple):
    """From which size a library copies a message inside a host once, by process_vm_readv.

    `default_bytes` is None if it is unknown, and NEVER if the single copy is off. `largest_bytes` is the highest
    threshold that can be set. `caveat` goes with any change. `obstacle` says why no advice is possible, if so.
    """

    default_bytes: float | None = None
    largest_bytes: int = 4 << 20
    caveat: str = ""
    obstacle: str = ""


@dataclass(frozen=True)
class MpiLibrary(Layer, Versioned):
    """`title` is the start of what the library calls itself. The fields are empty where only the name is known."""

    version: tuple[int, ...] = ()
    title: str = ""
    path: Path = Path()

    name: ClassVar[str]
    banners: ClassVar[tuple[str, ...]] = ()
    """Patterns for the answer of MPI_Get_library_version. The first group is the version."""
    sonames: ClassVar[tuple[str, ...]] = ()
    root_variable: ClassVar[str] = ""
    """Its module file sets this to the installation's prefix."""
    launcher: ClassVar[str | None] = None
    """The name of the launcher that comes with it."""
    family: ClassVar[str] = "mpich"
    """The library that it derives from, whose collective algorithms it is taken to have."""
    pmi: ClassVar[tuple[str, ...]] = ("pmi2",)
    """The interfaces through which `srun` can start it, best first. Without any, `srun` is left to choose."""
    pmi2_needs_blocks: ClassVar[bool] = False
    """Whether it takes Slurm's PMI-2 at its word, and so uses no shared memory unless ranks are placed in blocks."""
    required: ClassVar[tuple[Variable, ...]] = ()
    """What every rank needs if the plan is to hold."""
    collective_choices: ClassVar[str] = (
        r"(MPIR_CVAR|MPICH|MV2|MVP)_\w*(BCAST|REDUCE|ALLGATHER|BARRIER|COLL)" r"|I_MPI_(ADJUST|TUNING|COLL)"
    )
    """A pattern for the settings that choose its algorithms for collectives."""
    transports: ClassVar[Mapping[Protocol, tuple[Layer, ...]]] = {"tcp": (UCX, LIBFABRIC), "verbs": (UCX, LIBFABRIC)}
    """The layers that it may run on."""

    def transports_for(self, protocol: Protocol, settings: Settings) -> tuple[Layer, ...]:
        """Those of `transports` that the job's settings leave."""
        return self.transports.get(protocol, ())

    def single_copy(self, protocol: Protocol, settings: Settings) -> SingleCopy:
        return SingleCopy()

    def title_in(self, banner: str) -> str:
        return " ".join(banner.strip().splitlines()[0].partition(",")[0].split())

    def __str__(self) -> str:
        return self.title or self.name


class UnknownMpi(MpiLibrary):
    name = "other"
    transports = {}

    def __str__(self) -> str:
        return self.title or "an unknown MPI library"
