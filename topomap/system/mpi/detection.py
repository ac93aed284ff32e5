"""Finds the user's MPI library. This is apart from the launcher, since `srun` starts any of them."""

import functools
import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from topomap.base.errors import TopomapError, quoted
from topomap.system.launchers.detect import Launcher, find_launcher, version_numbers
from topomap.system.process import Command, capture

# Each library, and the kind of launcher that comes with it.
_LAUNCHERS = {
    "openmpi4": "openmpi4",
    "openmpi5": "openmpi5",
    "mpich": "mpich",
    "intelmpi": "intelmpi",
    "cray": "cray",
    "mvapich": "mpich",
    "spectrum": "openmpi4",
}
MPI_NAMES = tuple(_LAUNCHERS)

_FILES = (
    "libmpi.so.40",
    "libmpi.so.12",
    "libmpich.so.12",
    "libmpi_cray.so.12",
    "libmpi_gnu.so.12",
    "libmpi_ibm.so.3",
    "libmpi.so",
)
_FOLDERS = ("lib", "lib64", "lib/release")
_LINKED = re.compile(
    r"^\s*lib(?:mpi|mpich|mpi_abi|mpi_(?:ibm|cray|gnu|intel|nvidia|aocc|amd)\w*)\.so\S* => (/.*) \(0x", re.M
)
# A library that derives from another may call itself by that one's name too, so it comes first.
_BANNERS = (
    ("spectrum", re.compile(r"Open MPI v([0-9.]+).*Spectrum MPI")),
    ("spectrum", re.compile(r"(?:Open MPI v(?=10\.)|Spectrum MPI\D*)([0-9.]+)")),
    ("mvapich", re.compile(r"MVAPICH[^\s:]*\s*(?:Version\s*)?:?\s*([0-9.]+)")),
    ("openmpi4", re.compile(r"Open MPI v([1-4]\.[0-9.]+)")),
    ("openmpi5", re.compile(r"Open MPI v([5-9]\.[0-9.]+)")),
    ("intelmpi", re.compile(r"Intel\(R\) MPI Library ([0-9.]+)")),
    ("cray", re.compile(r"CRAY MPICH version ([0-9.]+)")),
    ("mpich", re.compile(r"MPICH (?:Version\s*)?:?\s*([0-9.]+)")),
)

# Runs in a process of its own, because a loaded MPI library installs signal handlers and memory hooks.
# The standard allows this call before MPI_Init.
_ASK = """
import ctypes, sys
text = ctypes.create_string_buffer(1 << 16)
ask = ctypes.CDLL(sys.argv[1]).MPI_Get_library_version
ask(text, ctypes.byref(ctypes.c_int()))
address = ctypes.cast(ask, ctypes.c_void_p).value
for line in open("/proc/self/maps"):
    start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
    if start <= address < end:
        print(line.split(None, 5)[5], text.value.decode(errors="replace"), sep="")
"""


@dataclass(frozen=True)
class MpiLibrary:
    """`name` is one of MPI_NAMES, or "other". `title` is the start of what the library calls itself."""

    name: str
    version: tuple[int, ...]
    path: Path
    title: str


def find_mpi(
    choice: str | None = None,
    *,
    program: str | None = None,
    launcher: Launcher | None = None,
    likely: str | None = None,
) -> MpiLibrary | None:
    """Looks in what `program` links to, then beside the launcher and `mpicc`, then where the loader looks.

    `choice` is the user's `--mpi`: one of MPI_NAMES, or the path of a library or of its prefix. It is an error if that
    is not found. Under a launcher that starts any library, one named `likely` is taken if it is installed.
    """
    if choice is not None:
        return _chosen(choice, program)
    if program and (linked := _linked_by(program)):
        return linked
    if launcher is None or launcher.name not in MPI_NAMES:
        if likely in MPI_NAMES and (named := _installed_as(likely)):
            return named
        launcher = find_launcher()
    wanted = launcher.name if launcher and launcher.name in MPI_NAMES else None
    return next((found for found in _installed(launcher) if wanted in (None, _LAUNCHERS.get(found.name))), None)


def require_mpi(
    choice: str | None = None, *, program: str | None = None, launcher: Launcher | None = None
) -> MpiLibrary:
    if library := find_mpi(choice, program=program, launcher=launcher):
        return library
    raise TopomapError(
        "no MPI library was found", hint="load your MPI module, or pass --mpi with the path of libmpi.so"
    )


def identify(banner: str) -> tuple[str, tuple[int, ...]]:
    """The `name` and `version` of a library, from what it calls itself."""
    for name, pattern in _BANNERS:
        if match := pattern.search(banner):
            return name, version_numbers(match[1])
    return "other", ()


def is_open_mpi(name: str | None) -> bool:
    """Whether the library of this name is Open MPI, or derives from it."""
    return _LAUNCHERS.get(name or "", "").startswith("openmpi")


def _installed_as(name: str) -> MpiLibrary | None:
    return next((library for library in _installed(find_launcher(_LAUNCHERS[name])) if library.name == name), None)


def _chosen(choice: str, program: str | None) -> MpiLibrary:
    if choice in MPI_NAMES:
        linked = _linked_by(program) if program else None
        library = linked if linked and linked.name == choice else _installed_as(choice)
    elif Path(choice).is_dir():
        library = next(filter(None, map(_ask, _below(Path(choice).resolve(), ("", *_FOLDERS)))), None)
    else:
        library = _ask(str(Path(choice).resolve()))
    if library is None:
        raise TopomapError(
            f"{quoted(choice)} is not an MPI library that loads on this machine",
            hint=f"load its module; --mpi takes the path of libmpi.so or one of {', '.join(MPI_NAMES)}",
        )
    return library


def _linked_by(program: str) -> MpiLibrary | None:
    path, ldd = shutil.which(program), shutil.which("ldd")
    match = _LINKED.search(capture(Command((ldd, path)), timeout_s=60).stdout) if path and ldd else None
    return _ask(match[1]) if match else None


def _installed(launcher: Launcher | None) -> Iterator[MpiLibrary]:
    programs = [launcher.program] if launcher and launcher.name in MPI_NAMES else []
    prefixes = [Path(path).resolve().parent.parent for path in map(shutil.which, [*programs, "mpicc"]) if path]
    prefixes += [Path(os.environ[name]) for name in ("CRAY_MPICH_DIR", "I_MPI_ROOT", "MPI_HOME") if name in os.environ]
    candidates = [file for prefix in prefixes for file in _below(prefix, _FOLDERS)]
    # Debian names the library that `mpicc` uses plainly, where several are installed.
    return filter(None, map(_ask, [*candidates, "libmpi.so", *_FILES]))


def _below(prefix: Path, folders: tuple[str, ...]) -> list[str]:
    return [str(path) for folder in folders for file in _FILES if (path := prefix / folder / file).exists()]


@functools.cache
def _ask(file: str) -> MpiLibrary | None:
    result = capture(Command((sys.executable, "-I", "-S", "-c", _ASK, file)), timeout_s=60)
    path, _, banner = result.stdout.partition("\n")
    if result.returncode or not banner.strip():
        return None
    name, version = identify(banner)
    title = " ".join(banner.strip().splitlines()[0].partition(",")[0].split())
    return MpiLibrary(
        name, version, Path(path), title.replace("Open MPI", "Spectrum MPI") if name == "spectrum" else title
    )
