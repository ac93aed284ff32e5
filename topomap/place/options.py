"""Everything that a user can ask of a plan."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Literal, get_args

from topomap.base.errors import TopomapError, quoted
from topomap.base.files import StrPath
from topomap.place.engines import ENGINES
from topomap.place.engines.problem import Effort
from topomap.trace.models import MODELS

CoreKind = Literal["auto", "performance", "efficiency", "any"]
MemoryChoice = Literal["local", "strict", "hbm"]

_CHOICES = {
    "core_kind": get_args(CoreKind),
    "memory": get_args(MemoryChoice),
    "collectives": tuple(MODELS),
    "effort": get_args(Effort),
    "engine": tuple(ENGINES),
}
_LEAST = {"ranks_per_node": 1, "threads_per_rank": 1, "gpus_per_rank": 0, "seed": 0, "jobs": 1}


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
    nics: str | None = None
    one_card: bool = False
    memory: MemoryChoice = "local"
    device_node: Mapping[str, int] = field(default_factory=dict)
    pin: Mapping[int, str] = field(default_factory=dict)
    within_nodes: bool = False
    baseline: StrPath | None = None
    collectives: str | None = None
    effort: Effort = "default"
    engine: str = "native"
    seed: int = 0
    jobs: int | None = None
    time_limit: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in _CHOICES and value not in _CHOICES[name] and (name, value) != ("collectives", None):
                raise TopomapError(
                    f"{flag_of(name)} cannot be {quoted(value)}", hint=f"choose from {', '.join(_CHOICES[name])}"
                )
            if name in _LEAST and value is not None and not _is_count(value, _LEAST[name]):
                raise TopomapError(
                    f"{flag_of(name)} cannot be {value!r}", hint=f"give a whole number from {_LEAST[name]}"
                )
        if not isinstance(self.reserve_cpus, str):
            raise TopomapError("the CPUs to reserve are given as text", hint='write reserve_cpus="0-1,64"')
        if self.nics is not None and not (isinstance(self.nics, str) and all(self.nic_names)):
            raise TopomapError(
                f"--nics cannot be {quoted(self.nics)}", hint='give names with commas between, as in "mlx5_0,mlx5_1"'
            )
        if not isinstance(self.baseline, str | os.PathLike | None):
            raise TopomapError("the baseline is given as the path of a rankfile", hint='write baseline="rankfile"')
        if self.time_limit is not None and not self.time_limit > 0:
            raise TopomapError(f"--time-limit cannot be {self.time_limit}", hint="give a positive number of seconds")

    @property
    def nic_names(self) -> list[str]:
        return [] if self.nics is None else [name.strip() for name in self.nics.split(",")]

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
                words += [flag_of(name), *([] if each is True else [str(each)])]
        return shlex.join(words)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, Integral) and least <= int(value) < 1 << 63
