"""What a user or a site has told network libraries, in the environment or in the libraries' own files.

native/exec/inherited.c reads the same files in the same way on each rank's host.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

_OPEN_MPI_PREFIX = "OMPI_MCA_"

# By the prefix of a library's variables, strongest first. `$NAME` stands for each entry of that variable.
_FILES = {
    "UCX_": ("ucx.conf", "$UCX_CONFIG_DIR/ucx.conf", "$HOME/ucx.conf", "/etc/ucx/ucx.conf"),
    "NCCL_": ("$NCCL_CONF_FILE", "$HOME/.nccl.conf", "$HOME/.rccl.conf", "/etc/nccl.conf", "/etc/rccl.conf"),
    "FI_": ("/etc/libfabric.conf",),
    _OPEN_MPI_PREFIX: (
        "$OMPI_MCA_mca_base_param_files",
        "$OMPI_MCA_mca_param_files",
        "$HOME/.openmpi/mca-params.conf",
        "$OPAL_SYSCONFDIR/openmpi-mca-params.conf",
        "$OPAL_PREFIX/etc/openmpi-mca-params.conf",
        "/etc/openmpi/openmpi-mca-params.conf",
    ),
}
# A library's program, and the file in the installation that it belongs to.
_INSTALLED_FILES = {
    "UCX_": ("ucx_info", "etc/ucx/ucx.conf"),
    "FI_": ("fi_info", "etc/libfabric.conf"),
    _OPEN_MPI_PREFIX: ("mpirun", "etc/openmpi-mca-params.conf"),
}
_VARIABLE = re.compile(r"\$(\w+)(.*)")


def settings_files(names: Collection[str]) -> list[str]:
    """The files that may set these variables."""
    files: list[str] = []
    for prefix in (prefix for prefix in _FILES if any(name.startswith(prefix) for name in names)):
        files += _FILES[prefix]
        if prefix in _INSTALLED_FILES:
            program, file = _INSTALLED_FILES[prefix]
            if found := shutil.which(program):
                files.append(str(Path(found).resolve().parent.parent / file))
            files += [f"$PATH/../{file}", f"$LD_LIBRARY_PATH/../{file}"]
    return files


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
                yield from ((name, value), (_OPEN_MPI_PREFIX + name, value))
