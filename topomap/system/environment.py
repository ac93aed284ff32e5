"""The changes that the wrapper makes to a rank's environment. native/exec/environment.c applies them."""

from dataclasses import dataclass, field
from typing import Literal

Action = Literal["set", "unset", "prepend", "default"]
"""In the order of their numbers in `ranks.bin`."""


@dataclass(frozen=True)
class Variable:
    """One change to a rank's environment.

    `prepend` joins the value to an inherited one with a colon. `default` sets it only if the rank inherits no value,
    or an empty one. `reason` is a short sentence for `topomap show`.

    A rank gets no change if it inherits any setting in `unless`, from its environment or from a library's file on its
    host. An entry `NAME=VALUE` stands for every value but that one.
    """

    name: str
    value: str = ""
    action: Action = "set"
    reason: str = field(default="", compare=False)
    unless: tuple[str, ...] = ()

    @property
    def yields_to(self) -> list[str]:
        return [entry.partition("=")[0] for entry in self.unless]

    def allows(self, found: str | None) -> bool:
        """Whether a rank can have `found` after the change, whatever it inherited. None is a variable that is unset."""
        if self.unless and not found:
            return True
        if self.action == "unset":
            return found is None
        if self.action == "default":
            return bool(found) or found == self.value
        return found == self.value or (self.action == "prepend" and (found or "").startswith(f"{self.value}:"))
