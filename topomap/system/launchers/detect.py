"""Which launcher this system has, or a user's command line uses, and how to get variables through it."""

import functools
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from topomap.base.errors import TopomapError, quoted
from topomap.system.process import Command, capture

LAUNCHER_TITLES = {
    "openmpi4": "Open MPI 4",
    "openmpi5": "Open MPI 5",
    "mpich": "MPICH",
    "intelmpi": "Intel MPI",
    "slurm": "Slurm",
    "cray": "Cray PALS",
    "flux": "Flux",
}
LAUNCHER_NAMES = tuple(LAUNCHER_TITLES)

# The first is the usual name. Debian's suffixes let several libraries share one folder.
_PROGRAMS = {
    "openmpi4": ("mpirun", "mpirun.openmpi"),
    "openmpi5": ("mpirun", "mpirun.openmpi"),
    "mpich": ("mpiexec", "mpiexec.mpich", "mpiexec.hydra"),
    "intelmpi": ("mpiexec", "mpiexec.hydra"),
    "slurm": ("srun",),
    "cray": ("mpiexec",),
    "flux": ("flux",),
}
# Only distributions' names: a launcher is recognised by running it, which for a user's `mpirun.sh` would start the job.
_MPI_PROGRAM = re.compile(
    r"(mpirun|mpiexec)([.\-_](openmpi|mpich|mvapich|hydra|intel|impi)[0-9.]*(-\w+)?)?|orterun|prterun"
)
_BARE_OPTION = re.compile(r"-[A-Za-z]|--[^=]+")
_BANNERS = (
    ("intelmpi", re.compile(r"Intel\(R\) MPI Library.*?Version ([0-9.]+)")),
    ("mpich", re.compile(r"HYDRA build details:\s+Version:\s+([0-9.]+)")),
    ("openmpi4", re.compile(r"\((?:Open MPI|OpenRTE)\) ([1-4]\.[0-9.]+)")),
    ("openmpi4", re.compile(r"\((?:IBM Spectrum MPI\)|Open MPI\)(?= 10\.)) ()")),  # its own number is not Open MPI's
    ("openmpi5", re.compile(r"\((?:Open MPI|PRRTE)\) ([0-9.]+)")),
    ("cray", re.compile(r"(?:mpiexec|mpirun) version ([0-9.]+) revision")),
)


@dataclass(frozen=True)
class Launcher:
    """`name` is one of LAUNCHER_NAMES. `version` is empty when unknown, which counts as recent."""

    name: str
    program: str
    version: tuple[int, ...] = ()

    @property
    def title(self) -> str:
        usual = LAUNCHER_TITLES[self.name]
        return f"{usual.rstrip(' 45')} {'.'.join(map(str, self.version))}" if self.version else usual

    @property
    def misses_quick_exits(self) -> bool:
        """Open MPI 5.0 sometimes waits for ever for tasks on other hosts that ended as soon as they began."""
        return self.name == "openmpi5"

    def older_than(self, *version: int) -> bool:
        return bool(self.version) and self.version < version


def find_launcher(name: str | None = None) -> Launcher | None:
    """The launcher of that name on PATH, or the one that a user here would type.

    That is the MPI library's own where there is one: unlike `srun`, it is sure to be able to start that library.
    """
    if name is not None:
        if name not in LAUNCHER_TITLES:
            raise TopomapError(f"{quoted(name)} is not a launcher", hint=f"choose from {', '.join(LAUNCHER_NAMES)}")
        return next((found for found in _on_path(_PROGRAMS[name]) if found.name == name), None)
    inside_flux = ("flux",) if os.environ.get("FLUX_URI") else ()
    return next(_on_path(inside_flux), None) or next(_on_path(("mpirun", "mpiexec")), None) or find_launcher("slurm")


def require_launcher(name: str | None = None) -> Launcher:
    if launcher := find_launcher(name):
        return launcher
    wanted = f"the launcher of {LAUNCHER_TITLES[name]}" if name else "an MPI launcher (mpirun, mpiexec or srun)"
    raise TopomapError(f"{wanted} is not on PATH", hint="load your MPI module; `topomap doctor` shows what was found")


def assumed_launcher(name: str) -> Launcher:
    """For writing a command that will be run somewhere else."""
    return Launcher(name, _PROGRAMS[name][0])


def recognise(words: Sequence[str]) -> tuple[int, Launcher] | None:
    """The first launcher in a command line and its position, which `time` or `env A=b` may push back."""
    for position, word in enumerate(words):
        if launcher := _identify(word):
            return position, launcher
    return None


def version_numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]{1,9}", text)))


def pass_variables(words: Sequence[str], variables: Mapping[str, str]) -> Command:
    """A user's launch line, changed so that every rank on every host gets these variables.

    Where the launcher has options for that, it does not get them itself. Otherwise they go into the command's
    environment, which Slurm, Flux and a script around Hydra hand on, but a script around Open MPI's ssh does not.
    """
    found = recognise(words)
    if found is None or found[1].name == "flux":
        return Command(tuple(words), variables)
    position, launcher = found
    before, after = tuple(words[: position + 1]), tuple(words[position + 1 :])
    if launcher.name == "slurm":
        return _through_srun(before, after, variables)
    if launcher.name in ("mpich", "intelmpi"):
        return Command((*before, *(word for pair in variables.items() for word in ("-genv", *pair)), *after))
    flag = "--env" if launcher.name == "cray" else "-x"
    options = [word for name, value in variables.items() for word in (flag, f"{name}={value}")]
    # These options hold for one program of a job, and a colon starts the next.
    sections = (piece for word in after for piece in ([word, *options] if word == ":" else [word]))
    return Command((*before, *options, *sections))


def _through_srun(before: tuple[str, ...], after: tuple[str, ...], variables: Mapping[str, str]) -> Command:
    """Names the variables in the user's own export list, since that list cannot hold a value with a comma."""

    def widened(exported: str) -> str:
        kept = [name for name in exported.split(",") if name.upper() not in ("NONE", "NIL")]
        return exported if "ALL" in map(str.upper, kept) else ",".join([*kept, *variables])

    words = list(after)
    for position, word in _srun_options(after):
        if word.startswith("--export="):
            words[position] = "--export=" + widened(word.partition("=")[2])
        elif position and after[position - 1] == "--export":
            words[position] = widened(word)
    inherited = {
        name: widened(os.environ[name]) for name in ("SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV") if name in os.environ
    }
    return Command((*before, *words), {**variables, **inherited})


def _srun_options(words: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The words before each program, with their positions. After a bare option, only a path counts as a program."""
    in_options = True
    for position, word in enumerate(words):
        may_be_value = position > 0 and _BARE_OPTION.fullmatch(words[position - 1]) and "/" not in word
        in_options = word == ":" or (in_options and bool(may_be_value or not shutil.which(word)))
        if in_options:
            yield position, word


def _on_path(programs: Sequence[str]) -> Iterator[Launcher]:
    """In the order of PATH. A program that its bare name would start keeps that name."""
    for folder in dict.fromkeys(os.get_exec_path()):
        for program in programs:
            path = shutil.which(program, path=folder)
            if path and (launcher := _identify(program if shutil.which(program) == path else path)):
                yield launcher


def _identify(program: str) -> Launcher | None:
    name = Path(program).name
    path = shutil.which(program) if name in ("srun", "flux") or _MPI_PROGRAM.fullmatch(name) else None
    if path is None:
        return None
    # Even `srun --version` waits for the controller.
    if name in ("srun", "flux"):
        return Launcher("slurm" if name == "srun" else "flux", program)
    banner = _banner(path)
    for launcher_name, pattern in _BANNERS:
        if match := pattern.search(banner):
            return Launcher(launcher_name, program, version_numbers(match[1]))
    return None


@functools.cache
def _banner(path: str) -> str:
    result = capture(Command((path, "--version")), timeout_s=60)
    return result.stdout + result.stderr
