"""Advice in words, and as a file of settings."""

import shlex

from topomap.advise.advice import Advice, Advisory
from topomap.base.summary import Grid, Summary
from topomap.launch.settings_file import format_settings


def summarise_advice(advisory: Advisory) -> Summary:
    """What to change comes first."""
    changes = sum(advice.changes_something for advice in advisory.advice.values())
    opening = "The evidence supports no change" if not changes else "Advice"
    summary: Summary = [f"{opening} for {advisory.library}."]
    if advisory.library.name == "other":
        summary.append("No library settings are given; name the library with --mpi.")
    ordered = sorted(advisory.advice.items(), key=lambda item: not item[1].changes_something)
    summary += [_paragraph(kind, advice) for kind, advice in ordered]
    if advisory.unanswered:
        summary.append(Grid("No advice", ("on", "because"), tuple(advisory.unanswered.items()), labels=2))
    return summary


def settings_text(advisory: Advisory) -> str:
    """For `topomap run --settings`."""
    groups = {advice.verdict: advice.settings for advice in advisory.advice.values() if advice.settings}
    return format_settings(advisory.library.name, groups)


def _paragraph(kind: str, advice: Advice) -> str:
    lines = [
        *(f"- {sentence}" for sentence in advice.evidence),
        *(f"set: {name}={shlex.quote(value)}" for name, value in advice.settings.items()),
        *(f"do: {command}" for command in advice.commands),
        *(f"as root, on every host: {command}" for command in advice.system),
    ]
    return "\n  ".join([f"{kind}: {advice.verdict}", *lines])
