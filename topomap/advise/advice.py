"""Advice as data. `topomap advise --json` prints these fields."""

from dataclasses import dataclass, field

from topomap.advise.library import Library

WORTHWHILE = 0.02
"""The least share of the run that a change must be able to save."""


class NoEvidence(Exception):
    """A kind of advice has nothing to go on. The text says what is missing, and how to get it."""


@dataclass(frozen=True)
class Advice:
    """The verdict may be to change nothing. `figures` has the numbers behind the evidence, with units in their names.

    `settings` are environment variables for the ranks, `commands` are other steps that the user can take, and `system`
    has commands that need root on every host.
    """

    verdict: str
    evidence: tuple[str, ...]
    figures: dict[str, float]
    settings: dict[str, str] = field(default_factory=dict)
    commands: tuple[str, ...] = ()
    system: tuple[str, ...] = ()

    @property
    def changes_something(self) -> bool:
        return bool(self.settings or self.commands or self.system)


@dataclass(frozen=True)
class Advisory:
    """Each kind of advice is a key of either `advice` or `unanswered`, which says what evidence it lacks."""

    library: Library
    advice: dict[str, Advice]
    unanswered: dict[str, str]

    @property
    def settings(self) -> dict[str, str]:
        return {name: value for advice in self.advice.values() for name, value in advice.settings.items()}
