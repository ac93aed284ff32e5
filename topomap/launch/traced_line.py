"""The launch line that a trace recorded: what a planned launch takes over from it, and in what the two differ.

A trace may come from someone else, so nothing is taken over that could run a program or set a value.
"""

import fnmatch
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from topomap.system.launchers.detect import Launcher, recognise

# Options that say how many ranks go where, in any launcher's spelling. The plan decides that.
_PLACEMENT = (
    *(
        "n",
        "np",
        "N",
        "c",
        "m",
        "w",
        "H",
        "O",
        "f",
        "rf",
        "nodes",
        "ntasks*",
        "n*pernode",
        "npersocket",
        "ppn",
        "perhost",
    ),
    *("host", "hosts", "hostfile", "machinefile", "nodelist", "rankfile", "rankmap", "distribution", "hint"),
    *("map-by", "rank-by", "bind-to", "cpu?bind", "cpus-per-*", "*oversubscribe", "overcommit", "use-hwthread-cpus"),
)
_VARIABLE_NAME = re.compile(r"[A-Za-z_]\w*")
_INTERFACE = re.compile(r"--mpi=\w+")

Option = tuple[str, ...]
"""A flag, and the words after it."""


@dataclass(frozen=True)
class TracedLine:
    """`launcher` is the one of that name on this system, if there is one. `program` starts after its options."""

    words: tuple[str, ...] = ()
    launcher: Launcher | None = None
    before: tuple[str, ...] = ()
    options: tuple[Option, ...] = ()
    program: tuple[str, ...] = ()

    @classmethod
    def of(cls, words: Sequence[str], program: Sequence[str] = ()) -> "TracedLine":
        """`program` is the one that is about to run, which helps to tell where the launcher's options end."""
        found = recognise([Path(word).name for word in words])
        if found is None:
            return cls(tuple(words))
        position, launcher = found
        rest = tuple(words[position + 1 + (launcher.name == "flux") :])
        start = next((at for at in range(len(rest)) if _starts_program(rest, at, program)), len(rest))
        return cls(tuple(words), launcher, tuple(words[:position]), _grouped(rest[:start]), rest[start:])

    def carried(self, launcher: Launcher, own_args: Sequence[str]) -> tuple[str, ...]:
        """The variables that mpirun passed on by name, or srun's start-up interface, unless `own_args` have them."""
        own = _grouped(own_args)
        if self.launcher and all(each.name.startswith("openmpi") for each in (launcher, self.launcher)):
            passed = [option[1] for option in self.options if option[0] == "-x" and len(option) == 2]
            names = [name for name in passed if _VARIABLE_NAME.fullmatch(name) and not _has(own, ("-x", name))]
            return tuple(word for name in names for word in ("-x", name))
        if launcher.name == "slurm" and not any(word.partition("=")[0] == "--mpi" for word in own_args):
            return tuple(word for word in map("=".join, self.options) if _INTERFACE.fullmatch(word))
        return ()

    def differences(self, launcher: Launcher, launcher_args: Sequence[str], program: Sequence[str]) -> list[str]:
        """In words. What the plan decides is no difference, and nor are the program's arguments."""
        if self.launcher is None:
            return [f"it is started by {Path(launcher.program).name}"] if self.words else []
        found = []
        if self.launcher.name != launcher.name:
            found.append(f"{launcher.title} starts it in place of {self.launcher.title}, and sets other variables")
        own = _grouped(launcher_args)
        lacking = [*self.before, *(w for o in self.options if not _places(o) and not _has(own, o) for w in o)]
        if lacking:
            found.append(f"it lacks `{shlex.join(lacking)}` (--launcher-arg adds a launcher's option)")
        if self.program and program and Path(self.program[0]).name != Path(program[0]).name:
            found.append(f"it starts {shlex.quote(program[0])} in place of {shlex.quote(self.program[0])}")
        return found


def _starts_program(words: Sequence[str], at: int, program: Sequence[str]) -> bool:
    """Launchers have hundreds of options, and their values are told from the program only by what they name."""
    word, previous = words[at], words[at - 1] if at else "="
    if word.startswith("-"):
        return False
    if (
        previous == "="
        or (previous.startswith("--") and "=" in previous)
        or (program and Path(word).name == Path(program[0]).name)
    ):
        return True
    if word.startswith(("./", "../", "/")):
        return not previous.startswith("-") or bool(shutil.which(word))
    return previous.isdecimal() or (not previous.startswith("-") and at > 1 and not _takes_two(words[at - 2]))


def _takes_two(flag: str) -> bool:
    return re.fullmatch(r"--?(\w*mca|g?env)", flag) is not None


def _grouped(words: Sequence[str]) -> tuple[Option, ...]:
    options: list[list[str]] = []
    for word in words:
        if word.startswith("-") or not options:
            options.append([])
        options[-1].append(word)
    return tuple(map(tuple, options))


def _places(option: Option) -> bool:
    name = re.sub(r"(?<=^-[a-zA-Z])[0-9]+$|=.*", "", option[0]).lstrip("-")
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in _PLACEMENT)


def _has(options: Sequence[Option], traced: Option) -> bool:
    """A trace keeps the names of variables, and not their values."""
    wanted = "=".join(traced).rstrip("=")
    return any(text == wanted or text.startswith(f"{wanted}=") for text in map("=".join, options))
