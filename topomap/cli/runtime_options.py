"""The options of `run` that turn on the preloaded runtime."""

import functools
from collections.abc import Callable
from typing import Any

import click

from topomap.launch.runtime import Runtime

_FLAGS = {
    "--hierarchical": "Send collectives through node and site leaders, where that is faster and gives the same bits.",
    "--hierarchical-floats": "Also floating-point reductions, which then round differently, but repeatably.",
    "--hierarchical-always": "Use leaders without timing them against the library.",
    "--reorder": "Renumber ranks for Cartesian and graph topologies that are created with reorder set.",
    "--reorder-halos": "Also where only exchanges between a grid's neighbours gain, and its rows or columns lose.",
    "--progress-thread": "Keep transfers moving while the program is outside MPI.",
}


def runtime_options(function: Callable[..., int]) -> Callable[..., int]:
    """Adds the keyword argument `runtime`."""

    @functools.wraps(function)
    def with_runtime(
        *,
        hierarchical: bool,
        hierarchical_floats: bool,
        hierarchical_always: bool,
        reorder: bool,
        reorder_halos: bool,
        progress_thread: bool,
        **others: Any,
    ) -> int:
        runtime = Runtime(
            hierarchical=hierarchical or hierarchical_floats or hierarchical_always,
            floats=hierarchical_floats,
            always=hierarchical_always,
            reorder=reorder or reorder_halos,
            halos=reorder_halos,
            progress=progress_thread,
        )
        return function(runtime=runtime, **others)

    decorated: Callable[..., int] = with_runtime
    for flag, text in reversed(_FLAGS.items()):
        decorated = click.option(flag, is_flag=True, help=text)(decorated)
    return decorated
