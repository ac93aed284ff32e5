"""How loaded values show themselves to `print`, IPython and Jupyter: a summary and, where there is room, a picture."""

from collections.abc import Callable
from typing import Any, get_args

from topomap.base.summary import as_text
from topomap.loading import Loaded
from topomap.machine.cluster import Cluster
from topomap.machine.fabric import Fabric
from topomap.machine.probe_folder import Probes
from topomap.place.plan import Plan
from topomap.place.rankfile import Rankfile
from topomap.report.describe import summarise
from topomap.report.traffic_summary import summarise_analysis
from topomap.trace.analysis.overview import Analysis
from topomap.trace.traffic import Traffic


def attach() -> None:
    """The classes lie in layers below this one, so they cannot define these methods themselves."""
    shown: list[Any] = [*get_args(Loaded), Analysis]
    for cls in shown:
        cls._repr_html_ = _as_html
        cls._repr_pretty_ = _print_in_ipython
        cls.__str__ = _as_text


def _as_text(value: Loaded | Analysis) -> str:
    return as_text(summarise_analysis(value) if isinstance(value, Analysis) else summarise(value))


def _print_in_ipython(value: Loaded | Analysis, printer: Any, cycle: bool) -> None:
    printer.text(_as_text(value))


def _as_html(value: Loaded | Analysis) -> str:
    from topomap.report.markup import summary_html

    if isinstance(value, Analysis):
        return summary_html(summarise_analysis(value))
    summary = summarise(value)
    cut = next((index for index, part in enumerate(summary) if not isinstance(part, str)), len(summary))
    tables = f"<details><summary>Details</summary>{summary_html(summary[cut:])}</details>" * (cut < len(summary))
    return f"<div>{summary_html(summary[:cut])}{_pictures(value)}{tables}</div>"


def _pictures(value: Loaded) -> str:
    from topomap.report.figures import charts, diagrams, matrix, probes, style
    from topomap.report.markup import diagram_html, figure_html

    if isinstance(value, Traffic):
        return figure_html(matrix.matrix, value, size=style.SQUARE)
    if isinstance(value, Rankfile):
        return ""
    if isinstance(value, Fabric):
        return figure_html(probes.network, value, size=style.SQUARE)
    if isinstance(value, Probes):
        maps: list[Callable[..., Any]] = [probes.network, probes.cores, probes.nuioa]
        if any(len(probe.node.memories) > 1 for probe in value.nodes[:1]):
            maps.append(probes.numa)
        curve = figure_html(probes.bandwidth, value) or figure_html(probes.bandwidth, value, "memory")
        return curve + "".join(figure_html(draw, value, size=style.SQUARE) for draw in maps)
    cluster: Cluster = value.cluster if isinstance(value, Plan) else value
    levels = figure_html(charts.levels, value) if isinstance(value, Plan) else ""
    return levels + ("" if cluster.abstract else diagram_html(diagrams.machine(value), "The first host"))
