"""The MPI library that advice is spelt for."""

from dataclasses import dataclass

from topomap.system.mpi.detection import identify


@dataclass(frozen=True)
class Library:
    """`name` is one of MPI_NAMES, or "other". `version` is empty where only the name is known."""

    name: str
    version: tuple[int, ...] = ()
    title: str = ""

    @classmethod
    def from_title(cls, title: str) -> "Library":
        return cls(*identify(title), title)

    @property
    def is_open_mpi(self) -> bool:
        return self.name.startswith("openmpi")

    def older_than(self, *version: int) -> bool:
        return bool(self.version) and self.version < version

    def __str__(self) -> str:
        return self.title or ("an unknown MPI library" if self.name == "other" else self.name)
