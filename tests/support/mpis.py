"""The real MPI libraries, as scripts/install-test-tools lays them out."""

import functools
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support.commands import TOOLS, Result, run, unavailable

MPI_NAMES = ("openmpi4", "openmpi5", "mpich4", "mpich5", "intelmpi")

_OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
}
_COMPILERS = {".c": "mpicc", ".cpp": "mpicxx", ".f90": "mpif90", ".f": "mpif90"}


@dataclass(frozen=True)
class Mpi:
    name: str

    @property
    def prefix(self) -> Path:
        return TOOLS / self.name

    @property
    def launcher(self) -> str:
        """Its name for `--launcher`."""
        return "mpich" if self.name.startswith("mpich") else self.name

    @property
    def env(self) -> dict[str, str]:
        """Puts its programs first on PATH, and lets more ranks than cores share one host without spinning."""
        own = {
            "openmpi4": _OPEN_MPI | {"OMPI_MCA_btl": "self,vader,tcp", "OMPI_MCA_rmaps_base_oversubscribe": "1"},
            "openmpi5": _OPEN_MPI
            | {"OMPI_MCA_btl": "self,sm,tcp", "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"},
            "mpich4": {},
            "mpich5": {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"},
            "intelmpi": {"I_MPI_ROOT": str(self.prefix), "I_MPI_FABRICS": "shm", "I_MPI_THREAD_YIELD": "3"},
        }[self.name]
        return own | {"PATH": f"{self.prefix / 'bin'}:{os.environ['PATH']}"}

    def compile(self, source: Path, *flags: str) -> Path:
        """Builds a C, C++ or Fortran program, once for all tests."""
        return _compile(self, source, flags)

    def command(self, ranks: int) -> list[str]:
        """A user's plain launch line, up to the program. It needs `env`."""
        return ["mpiexec", "-n", str(ranks)]

    def run(self, ranks: int, *program: object, env: dict[str, object] | None = None, **options) -> Result:
        return run([*self.command(ranks), *program], env=self.env | (env or {}), **options)


def get_mpi(name: str) -> Mpi:
    mpi = Mpi(name)
    if not (mpi.prefix / "bin/mpiexec").exists():
        unavailable(f"{name} is not installed: run scripts/install-test-tools")
    return mpi


@functools.cache
def _build_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="topomap-programs-")


@functools.cache
def _compile(mpi: Mpi, source: Path, flags: tuple[str, ...]) -> Path:
    program = Path(tempfile.mkdtemp(dir=_build_folder().name)) / source.stem
    run([_COMPILERS[source.suffix], "-O1", source, "-o", program, *flags], env=mpi.env, cwd=program.parent)
    return program
