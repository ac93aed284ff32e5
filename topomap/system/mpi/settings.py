"""What all libraries and transports together read: the settings that a user or a site has given them.

native/exec/inherited.c reads the same files in the same way on each rank's host.
"""

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from topomap.system.mpi import LIBRARIES
from topomap.system.mpi.layer import Layer, Limit
from topomap.system.mpi.libfabric import LIBFABRIC
from topomap.system.mpi.nccl import NCCL
from topomap.system.mpi.openmpi import MCA_PREFIX
from topomap.system.mpi.ucx import UCX

TRANSPORTS = (UCX, NCCL, LIBFABRIC)
"""Those that a job may use whatever its MPI library is."""

_VARIABLE = re.compile(r"\$(\w+)(.*)")


def layers_of(mpi: str | None = None) -> list[Layer]:
    """All that may run in a job whose library has this name. Without a name, that is every one."""
    found: list[Layer] = [*TRANSPORTS]
    for library in (library for name, library in LIBRARIES.items() if mpi in (None, name)):
        found += [library, *(layer for layers in library.transports.values() for layer in layers)]
    return list(dict.fromkeys(found))


def nic_limits() -> dict[str, Limit]:
    """By variable. Where two contradict each other the earlier one counts, and MPI's come first."""
    layers = sorted(layers_of(), key=lambda layer: not layer.carries_mpi)
    return {name: limit for layer in layers for name, limit in layer.limits.items()}


def nic_settings() -> list[str]:
    """The names of all settings that bear on the choice of NICs."""
    return list(dict.fromkeys((*nic_limits(), *(name for layer in layers_of() for name in layer.choices))))


def settings_files(names: Collection[str]) -> list[str]:
    """The files that may set these variables."""
    owners = {layer.prefix: layer for layer in layers_of() if any(name.startswith(layer.prefix) for name in names)}
    return [file for prefix, layer in owners.items() if prefix for file in layer.all_files()]


def inherited_settings(names: Collection[str]) -> dict[str, str]:
    """The values that a library would find here. An empty one counts as none."""
    found: dict[str, str] = {}
    for path in (path for pattern in settings_files(names) for path in _expanded(pattern)):
        found = dict(_assignments(path)) | found
    return {name: value for name in names if (value := os.environ.get(name) or found.get(name))}


def _expanded(pattern: str) -> list[Path]:
    match = _VARIABLE.match(pattern)
    if match is None:
        return [Path(pattern)]
    return [Path(entry + match[2]) for entry in re.split("[:,]", os.environ.get(match[1], "")) if entry]


def _assignments(path: Path) -> Iterator[tuple[str, str]]:
    """Open MPI's files leave out the prefix that its variables have."""
    with contextlib.suppress(OSError):
        for line in os.fsdecode(path.read_bytes()).split("\n") if path.is_file() else ():
            name, _, value = (part.strip() for part in line.partition("="))
            if value:
                yield from ((name, value), (MCA_PREFIX + name, value))
