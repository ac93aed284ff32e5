"""The changes that the wrapper makes to a rank's environment."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Variable:
    """One change to a rank's environment. `prepend` joins the value to an inherited one with a colon."""

    name: str
    value: str = ""
    action: Literal["set", "unset", "prepend"] = "set"
