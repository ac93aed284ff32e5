"""The options that `place`, `export`, `run` and `verify` share about launching."""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from topomap.launch.options import GpuVisibility, LaunchOptions
from topomap.system.launcher import LAUNCHER_NAMES
from topomap.system.mpi import MPI_NAMES, require_mpi

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

_OPTIONS = [
    click.option(
        "--launcher", type=click.Choice(LAUNCHER_NAMES), help="Default: a stored plan's, else the one on PATH."
    ),
    click.option(
        "--mpi", metavar="NAME|PATH", help=f"The MPI library: {', '.join(MPI_NAMES)} or a path. Default: detected."
    ),
    click.option(
        "--gpu-visibility",
        type=click.Choice(get_args(GpuVisibility)),
        help="Show a rank its own GPUs (the default), all with its own first (for CUDA IPC and NCCL), or leave them.",
    ),
]

launcher_arg_option = click.option(
    "--launcher-arg", "launcher_args", multiple=True, metavar="ARG", help="One more word for the launcher. Repeatable."
)


def launch_options(function: FunctionT) -> FunctionT:
    """Adds the keyword arguments `launcher`, `mpi` and `gpu_visibility`."""
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def options_for_files(mpi: str | None, gpu_visibility: GpuVisibility | None) -> LaunchOptions:
    """For files that may be used elsewhere, so a library that is named need not be installed here."""
    name = mpi if mpi is None or mpi in MPI_NAMES else require_mpi(mpi).name
    return LaunchOptions(mpi=name, gpu_visibility=gpu_visibility or "own")
