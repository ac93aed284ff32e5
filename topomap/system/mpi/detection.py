"""Finds the user's MPI library. This is apart from the launcher, since `srun` starts any of them."""

import dataclasses
import functools
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from topomap.base.errors import TopomapError, quoted
from topomap.system.launchers.detect import find_launcher
from topomap.system.launchers.launcher import Launcher
from topomap.system.mpi import LIBRARIES
from topomap.system.mpi.library import MpiLibrary, UnknownMpi
from topomap.system.mpi.openmpi import OpenMpi4
from topomap.system.process import Command, capture, linked_libraries, version_numbers

_FOLDERS = ("lib", "lib64", "lib/release")
_SONAME = re.compile(r"lib(?:mpi|mpich|mpi_abi|mpi_(?:ibm|cray|gnu|intel|nvidia|aocc|amd)\w*)\.so")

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


def find_mpi(
    choice: str | None = None,
    *,
    program: str | None = None,
    launcher: Launcher | None = None,
    likely: str | None = None,
) -> MpiLibrary | None:
    """Looks in what `program` links to, then beside the launcher and `mpicc`, then where the loader looks.

    `choice` is the user's `--mpi`: a name in LIBRARIES, or the path of a library or of its prefix. It is an error if
    that is not found. Under a launcher that starts any library, one named `likely` is taken if it is installed.
    """
    if choice is not None:
        return _chosen(choice, program)
    if program and (linked := _linked_by(program)):
        return linked
    if not _comes_with_library(launcher):
        if likely in LIBRARIES and (named := _installed_as(likely)):
            return named
        launcher = find_launcher()
    wanted = launcher.name if launcher and _comes_with_library(launcher) else None
    return next((found for found in _installed(launcher) if wanted in (None, found.launcher)), None)


def require_mpi(choice: str | None = None) -> MpiLibrary:
    if library := find_mpi(choice):
        return library
    raise TopomapError(
        "no MPI library was found", hint="load your MPI module, or pass --mpi with the path of libmpi.so"
    )


def identify(banner: str) -> MpiLibrary:
    """The library that calls itself so, with its version, and with `banner` as its title."""
    for library in reversed(LIBRARIES.values()):
        for match in filter(None, (re.search(pattern, banner) for pattern in library.banners)):
            return dataclasses.replace(library, version=version_numbers(match[1]), title=banner)
    return UnknownMpi(title=banner)


def family_of(banner: str) -> str:
    """Open MPI is known by its name alone too, since a build from its repository has no version in its banner."""
    return OpenMpi4.family if "Open MPI" in banner else identify(banner).family


def library_named(name: str | None) -> MpiLibrary:
    """It need not be installed. A name that is not in LIBRARIES gives the unknown library."""
    return LIBRARIES.get(name or "", UnknownMpi())


def is_mpi_soname(name: str) -> bool:
    return _SONAME.match(name) is not None


def _comes_with_library(launcher: Launcher | None) -> bool:
    return launcher is not None and any(library.launcher == launcher.name for library in LIBRARIES.values())


def _installed_as(name: str) -> MpiLibrary | None:
    launcher = find_launcher(LIBRARIES[name].launcher)
    return next((library for library in _installed(launcher) if library.name == name), None)


def _chosen(choice: str, program: str | None) -> MpiLibrary:
    if choice in LIBRARIES:
        linked = _linked_by(program) if program else None
        library = linked if linked and linked.name == choice else _installed_as(choice)
    elif Path(choice).is_dir():
        library = next(filter(None, map(_ask, _below(Path(choice).resolve(), ("", *_FOLDERS)))), None)
    else:
        library = _ask(str(Path(choice).resolve()))
    if library is None:
        raise TopomapError(
            f"{quoted(choice)} is not an MPI library that loads on this machine",
            hint=f"load its module; --mpi takes the path of libmpi.so or one of {', '.join(LIBRARIES)}",
        )
    return library


def _linked_by(program: str) -> MpiLibrary | None:
    return next((_ask(file) for name, file in linked_libraries(program).items() if file and _SONAME.match(name)), None)


def _installed(launcher: Launcher | None) -> Iterator[MpiLibrary]:
    programs = [launcher.program] if launcher and _comes_with_library(launcher) else []
    prefixes = [Path(path).resolve().parent.parent for path in map(shutil.which, [*programs, "mpicc"]) if path]
    roots = [*(library.root_variable for library in reversed(LIBRARIES.values())), "MPI_HOME"]
    prefixes += [Path(os.environ[name]) for name in roots if name in os.environ]
    candidates = [file for prefix in prefixes for file in _below(prefix, _FOLDERS)]
    # Debian names the library that `mpicc` uses plainly, where several are installed.
    return filter(None, map(_ask, [*candidates, "libmpi.so", *_sonames()]))


def _sonames() -> list[str]:
    return [*dict.fromkeys(file for library in LIBRARIES.values() for file in library.sonames), "libmpi.so"]


def _below(prefix: Path, folders: tuple[str, ...]) -> list[str]:
    return [str(path) for folder in folders for file in _sonames() if (path := prefix / folder / file).exists()]


@functools.cache
def _ask(file: str) -> MpiLibrary | None:
    result = capture(Command((sys.executable, "-I", "-S", "-c", _ASK, file)), timeout_s=60)
    path, _, banner = result.stdout.partition("\n")
    if result.returncode or not banner.strip():
        return None
    library = identify(banner)
    return dataclasses.replace(library, title=library.title_in(banner), path=Path(path))
