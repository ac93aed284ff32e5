"""Everything that a user can ask of a plan."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Literal, get_args, get_origin, get_type_hints

from topomap.base.errors import TopomapError, quoted
from topomap.trace.collectives import MODELS

Effort = Literal["fast", "default", "best"]
CoreKind = Literal["auto", "performance", "efficiency", "any"]
MemoryChoice = Literal["local", "strict", "hbm"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the option of `topomap place` with the same name; docs/planning.md explains them."""

    ranks_per_node: int | None = None
    threads_per_rank: int | None = None
    gpus_per_rank: int | None = None
    oversubscribe: bool = False
    pack: bool = False
    hwthreads: bool = False
    core_kind: CoreKind = "auto"
    reserve_cpus: str = ""
    progress_core: bool = False
    one_card: bool = False
    memory: MemoryChoice = "local"
    device_node: Mapping[str, int] = field(default_factory=dict)
    pin: Mapping[int, str] = field(default_factory=dict)
    within_nodes: bool = False
    collectives: str | None = None
    effort: Effort = "default"
    engine: str = "native"
    seed: int = 0
    jobs: int | None = None
    time_limit: float | None = None

    def __post_init__(self) -> None:
        least = {"ranks_per_node": 1, "threads_per_rank": 1, "gpus_per_rank": 0, "seed": 0, "jobs": 1}
        for name, hint in get_type_hints(Options).items():
            value, flag = getattr(self, name), "--" + name.replace("_", "-")
            if get_origin(hint) is Literal and value not in get_args(hint):
                raise TopomapError(f"{flag} cannot be {quoted(value)}", hint=f"choose from {', '.join(get_args(hint))}")
            if name in least and value is not None and not _is_count(value, least[name]):
                raise TopomapError(f"{flag} cannot be {value!r}", hint=f"give a whole number from {least[name]}")
        if not isinstance(self.reserve_cpus, str):
            raise TopomapError("the CPUs to reserve are given as text", hint='write reserve_cpus="0-1,64"')
        if self.collectives not in (None, *MODELS):
            raise TopomapError(
                f"--collectives cannot be {quoted(self.collectives)}", hint=f"choose from {', '.join(MODELS)}"
            )
        if self.time_limit is not None and not self.time_limit > 0:
            raise TopomapError(f"--time-limit cannot be {self.time_limit}", hint="give a positive number of seconds")

    def given(self) -> dict[str, object]:
        """Those that differ from their defaults."""
        defaults = vars(Options())
        return {name: value for name, value in vars(self).items() if value != defaults[name]}

    def as_flags(self) -> str:
        """The command-line options that make the same plan. `--jobs` changes nothing in it."""
        words = []
        for name, value in self.given().items():
            values = [f"{key}={item}" for key, item in value.items()] if isinstance(value, Mapping) else [value]
            for each in values if name != "jobs" else ():
                words += ["--" + name.replace("_", "-"), *([] if each is True else [str(each)])]
        return shlex.join(words)


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, Integral) and least <= int(value) < 1 << 63
