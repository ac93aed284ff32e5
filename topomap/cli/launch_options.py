"""The options that `place`, `export`, `run`, `verify` and `compare` share about launching, and the runtime's."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, get_args

import click

from topomap.launch.options import Choices, GpuVisibility
from topomap.launch.runtime import Runtime
from topomap.system.launchers import LAUNCHERS
from topomap.system.mpi import LIBRARIES

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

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
        help="One more argument for the launcher. Repeatable.",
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
_RUNTIME_FLAGS = {
    "--hierarchical": "Send collectives through a leader on each host, where that is faster and gives the same bits.",
    "--hierarchical-floats": "Also floating-point reductions, which then round differently, but repeatably.",
    "--hierarchical-always": "Use leaders without timing them against the library.",
    "--reorder": "Renumber ranks for Cartesian and graph topologies that are created with reorder set.",
    "--reorder-halos": "Also where only exchanges between a grid's neighbours gain, and its rows or columns lose.",
    "--progress-thread": "Keep transfers moving while the program is outside MPI.",
}


def _runtime(
    hierarchical: bool,
    hierarchical_floats: bool,
    hierarchical_always: bool,
    reorder: bool,
    reorder_halos: bool,
    progress_thread: bool,
) -> Runtime:
    return Runtime(
        hierarchical=hierarchical or hierarchical_floats or hierarchical_always,
        floats=hierarchical_floats,
        always=hierarchical_always,
        reorder=reorder or reorder_halos,
        halos=reorder_halos,
        progress=progress_thread,
    )


def option_group(name: str, make: Callable[..., object], options: Sequence[Decorator]) -> Decorator:
    """Adds options to a command. It receives one argument, `name`, which `make` builds from their values."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def with_options(**values: Any) -> Any:
            group = make(**{key: values.pop(key) for key in inspect.signature(make).parameters})
            return command(**{name: group}, **values)

        decorated: Callable[..., Any] = with_options
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


launch_options = option_group("choices", Choices, _OPTIONS)
runtime_options = option_group(
    "runtime", _runtime, [click.option(flag, is_flag=True, help=text) for flag, text in _RUNTIME_FLAGS.items()]
)
