"""The options that `place`, `export`, `run`, `verify` and `compare` share about launching, and the runtime's."""

from typing import get_args

import click

from topomap.cli.traffic_options import option_group
from topomap.launch.options import Choices, GpuVisibility
from topomap.launch.runtime import Runtime
from topomap.system.launchers import LAUNCHERS
from topomap.system.mpi import LIBRARIES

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
    ("--hierarchical",): "Send collectives through leaders, where that is faster and gives the same bits.",
    ("--hierarchical-floats", "floats"): "Also floating-point reductions, which round differently, but repeatably.",
    ("--hierarchical-always", "always"): "Use leaders without timing them against the library.",
    ("--reorder",): "Renumber ranks for Cartesian and graph topologies that are created with reorder set.",
    ("--reorder-halos", "halos"): "Also where only a grid's neighbour exchanges gain, and its rows or columns lose.",
    ("--progress-thread", "progress"): "Keep transfers moving while the program is outside MPI.",
}

launch_options = option_group("choices", Choices, _OPTIONS)
runtime_options = option_group(
    "runtime", Runtime, [click.option(*names, is_flag=True, help=text) for names, text in _RUNTIME_FLAGS.items()]
)
