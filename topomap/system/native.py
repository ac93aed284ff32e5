"""Finds native code: topomap's own libraries and programs, and the system's libraries.

The system's are found at run time, so that a missing one affects only the commands that use it.
"""

import contextlib
import ctypes
import functools
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from topomap.base.errors import TopomapError

NATIVE_DIR = Path(__file__).resolve().parent.parent / "_native"


def native_path(name: str) -> Path:
    """The installed file `name`, such as "topomap-exec"."""
    path = NATIVE_DIR / name
    if not path.exists():
        raise TopomapError(
            "this part of topomap was not built",
            hint="install with `pip install .`, or run scripts/build-native to work inside a checkout",
            path=path,
        )
    return path


@functools.cache
def native_library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(native_path(name)), use_errno=True)


@dataclass(frozen=True)
class SystemLibrary:
    """`files` are tried in order. The packages are those of Debian or Ubuntu, Red Hat and conda-forge."""

    name: str
    purpose: str
    files: tuple[str, ...]
    debian: str
    redhat: str
    conda: str

    @property
    def remedy(self) -> str:
        return (
            f"load your site's {self.name} module, or install it: `apt-get install {self.debian}`, "
            f"`dnf install {self.redhat}`, or without root `conda install -c conda-forge {self.conda}`"
        )


HWLOC = SystemLibrary(
    "hwloc", "reading this machine's topology", ("libhwloc.so.15",), "libhwloc15", "hwloc-libs", "libhwloc"
)
NUMA = SystemLibrary("libnuma", "placing memory", ("libnuma.so.1",), "libnuma1", "numactl-libs", "libnuma")


@functools.cache
def find_library(library: SystemLibrary) -> ctypes.CDLL | None:
    """Looks where the dynamic loader does, and then in this Python's and the active conda environment's prefix."""
    prefixes = filter(None, (sys.prefix, os.environ.get("CONDA_PREFIX")))
    elsewhere = [str(Path(prefix, "lib", file)) for prefix in prefixes for file in library.files]
    for candidate in (*library.files, *elsewhere):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(candidate, use_errno=True)
    return None


def load_library(library: SystemLibrary) -> ctypes.CDLL:
    if loaded := find_library(library):
        return loaded
    raise TopomapError(f"{library.purpose} needs {library.files[0]}, which was not found", hint=library.remedy)
