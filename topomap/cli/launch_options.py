"""The options that `place`, `export`, `run`, `verify` and `compare` share about launching."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from topomap.launch.options import Choices, GpuVisibility
from topomap.system.launchers import LAUNCHERS
from topomap.system.mpi import LIBRARIES

ResultT = TypeVar("ResultT")

_OPTIONS = [
    click.option(
        "--launcher",
        type=click.Choice(LAUNCHERS),
        help="Default: a stored plan's, else the traced one, else the one on PATH.",
    ),
    click.option(
        "--launcher-arg",
        "launcher_args",
        multiple=True,
        metavar="ARG",
        help="One more word for the launcher. Repeatable.",
    ),
    click.option(
        "--mpi", metavar="NAME|PATH", help=f"The MPI library: {', '.join(LIBRARIES)} or a path. Default: detected."
    ),
    click.option(
        "--gpu-visibility",
        type=click.Choice(get_args(GpuVisibility)),
        help="Show a rank its own GPUs, all by local rank, all with its own first, or leave the list. Default: auto, "
        "which shows as many as the rank would see without a plan.",
    ),
    click.option(
        "--pin-threads/--no-pin-threads",
        default=None,
        help="Pin each OpenMP thread to one core. Default: threads share all of their rank's CPUs.",
    ),
    click.option(
        "--variables/--no-variables",
        "set_variables",
        default=None,
        help="With --no-variables, bind CPUs and memory only, and export nothing for OpenMP, MPI, NICs or GPUs.",
    ),
    click.option(
        "--guard/--no-guard",
        default=None,
        help="With --no-guard, let ranks run as separate jobs, and do not watch their binding.",
    ),
]


def launch_options(command: Callable[..., ResultT]) -> Callable[..., ResultT]:
    """Adds the options to a command, which receives them as one argument, `choices: Choices`."""

    @functools.wraps(command)
    def with_options(*args: Any, **values: Any) -> ResultT:
        choices = Choices(**{field.name: values.pop(field.name) for field in dataclasses.fields(Choices)})
        return command(*args, choices=choices, **values)

    return functools.reduce(lambda decorated, option: option(decorated), reversed(_OPTIONS), with_options)
