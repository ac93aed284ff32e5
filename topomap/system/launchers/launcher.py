"""`Launcher`: what topomap needs to know about a launcher, and the commands that it asks of one."""

import abc
import fnmatch
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from topomap.base.errors import TopomapError, notice
from topomap.system.hostlist import launchable
from topomap.system.launchers.layout import TaskLayout
from topomap.system.launchers.slurm_gpus import daemon_gpus, gpu_binding, names_gpus
from topomap.system.process import Command, Versioned

# Linux refuses one argument or variable of 128 KiB.
MAX_ARGUMENT_BYTES = 130_000

# In every launcher that has them, these take a file or a folder, which may be a program or have the name of one.
PATH_OPTIONS = (
    *("*prolog", "*epilog", "*-exec", "*-agent", "*hostfile", "machinefile", "rankfile", "configfile"),
    *("wd", "wdir", "chdir", "cwd", "path", "prefix"),
)

Option = tuple[str, ...]
"""A flag and its values."""


class Inexpressible(TopomapError):
    """The launcher cannot put the ranks on their hosts, and no wrapper can make up for that."""


@dataclass(frozen=True)
class LaunchCommand:
    """`command` ends where the wrapper goes, and `files` has the text of each file that it names.

    Without `binds`, the launcher leaves CPUs alone and the wrapper binds them.
    """

    files: dict[str, str]
    command: Command
    binds: bool


class Launcher(Versioned, abc.ABC):
    """A subclass sets the attributes that have no value here. The defaults assume nothing about its options."""

    # Detection
    name: str  # for --launcher
    product: str  # for messages
    series: tuple[int, ...] = ()  # stands for an unknown version in messages
    programs: tuple[str, ...]  # the usual name first
    banners: tuple[str, ...] = ()  # patterns for `--version`, with the version as group 1; none if the name suffices
    priority = 2  # the default launcher is the one on PATH with the highest; 0 must be asked for by name

    # Its command line
    subcommand: tuple[str, ...] = ()
    placement_options: tuple[str, ...] = ()  # patterns for the flags that say how many ranks go where
    gpu_options: tuple[str, ...] = ()  # flags that divide the GPUs among the ranks
    rank_streams = ""  # a pattern for FLAG=VALUE, without dashes, if that feeds, files or labels streams by rank
    two_valued_options: tuple[str, ...] = ()  # patterns for the flags that take a name and a value
    attaches_values = False  # as in -n2
    hosts_option = ""  # takes HOST:RANKS,...
    host_file_variable = ""  # names the file of its default hosts
    variable_option = ""  # takes NAME=VALUE, for one program of a job

    # Its tasks
    rank_source: str  # for `topomap-exec --launcher`: a name that it knows, or RANK_VARIABLE,SIZE_VARIABLE
    task_variable = "PMI_RANK"
    host_variable = ""  # has the launcher's name for a task's host, if that may not be the host's own

    # Its limits
    queues_jobs = False  # it is part of a scheduler, and outside an allocation would queue a job of its own
    any_order_since: tuple[int, ...] = ()  # the first version that can put any rank on any host
    unnamed_hosts_file = ""  # the one of its files that serves hosts which have no names yet
    offers_pmi = False  # it has several start-up interfaces, so its line depends on the MPI library
    binds_gpus = False  # it applies the GPU binding that the job asked for
    has_local_daemon = True  # it starts a daemon on the host that it runs on, too
    misses_quick_exits = False  # it may wait for ever for tasks on other hosts that ended as soon as they began

    def __init__(self, program: str = "", version: tuple[int, ...] = ()) -> None:
        """Without arguments, for a command that will be run somewhere else."""
        self.program, self.version = program or self.programs[0], version

    @property
    def title(self) -> str:
        return f"{self.product} {'.'.join(map(str, self.version or self.series))}".rstrip()

    @property
    def moves_ranks_freely(self) -> bool:
        return not self.older_than(*self.any_order_since)

    @property
    def keeps_allocation_order(self) -> bool:
        """Whether, in this job, it takes the hosts in the scheduler's order whatever it is told."""
        return False

    def check_usable(self) -> None:
        """Raises TopomapError if it cannot start a job from here."""

    def parse(self, args: Sequence[str], program: str = "") -> tuple[list[Option], tuple[str, ...]]:
        """Splits the arguments into the launcher's options and the program with its own. `program` may name that."""
        options: list[Option] = []
        for position, word in enumerate(args):
            if word.startswith("-"):
                options.append((word,))
            elif options and self._is_value(word, options[-1]) and not (program and same_name(word, program)):
                options[-1] += (word,)
            else:
                return options, tuple(args[position:])
        return options, ()

    def options_in_environment(self) -> list[Option]:
        """Those about the ranks' streams that it would take from variables here."""
        return []

    def _is_value(self, word: str, option: Option) -> bool:
        """Launchers have hundreds of options, and their values are told from the program only by what they name."""
        flag, *values = option
        if values or "=" in flag:
            return is_among(flag, self.two_valued_options) and len(values) == 1 and "=" not in values[0]
        if not re.match("--?[A-Za-z]", flag):  # the `--` that ends the options, or a negative number
            return False
        if is_among(flag, PATH_OPTIONS):
            return True
        may_be_program = "/" in word or (self.attaches_values and re.match(r"-\w.", flag))
        return not (may_be_program and shutil.which(word))

    def pass_variables(self, args: Sequence[str], variables: Mapping[str, str]) -> Command:
        """The arguments and environment with which every rank on every host gets these variables."""
        if not self.variable_option:
            return Command(tuple(args), variables)
        options = [word for name, value in variables.items() for word in (self.variable_option, f"{name}={value}")]
        # A colon starts the job's next program.
        return Command((*options, *(piece for word in args for piece in ([word, *options] if word == ":" else [word]))))

    def carried_args(self, traced: Sequence[Option], own_args: Sequence[str]) -> tuple[str, ...]:
        """What a planned launch takes over from a traced line, unless the user's `own_args` say otherwise.

        A trace may come from someone else, so this holds nothing that could run a program or set a value.
        """
        return ()

    def pmi_args(self, wanted: Sequence[str], args: Sequence[str]) -> tuple[str, ...]:
        """What to add to `args` for a library that speaks the `wanted` start-up interfaces, best first."""
        return ()

    def uses_pmi2(self, args: Sequence[str]) -> bool:
        """Whether some libraries find the ranks that share a host only with `block_args`."""
        return False

    def block_args(self, layout: TaskLayout) -> tuple[str, ...]:
        return ()

    def thread_args(self, cpus: int | None) -> tuple[str, ...]:
        """Keeps the default command from confining a rank's threads to one core. `cpus` is the job's count per rank."""
        return ()

    def baseline_args(self, threads: int, *, oversubscribed: bool) -> tuple[str, ...]:
        """Makes the default command give each rank as many cores as a plan does."""
        return ()

    def gpu_variables(self, hosts: Sequence[str] = ()) -> dict[str, str | None]:
        """With these, the tasks on `hosts`, or on all hosts, can reach all of the job's GPUs there."""
        return {} if self.binds_gpus else daemon_gpus(hosts, local_daemon=self.has_local_daemon)

    def with_all_gpus(self, command: Command, *, keep_map: bool) -> Command:
        """Leaves it to the wrapper to divide the GPUs. With `keep_map`, a job that names each rank's keeps them."""
        if names_gpus():
            notice(f"{self.title} does not apply the job's --gpu-bind; --launcher slurm keeps it")
        return command.with_variables(self.gpu_variables())

    def default_command(self, ranks: int, hosts: Sequence[tuple[str, int]] = ()) -> Command:
        """The start of the line that a user would type. Outside an allocation, `hosts` has their rank counts."""
        if not self.binds_gpus and gpu_binding() != "none":
            notice(
                f"the job asks for GPUs by task, which {self.title} does not hand out: without a plan each rank sees "
                "all of its node's, and with --launcher slurm its own"
            )
        listed = ",".join(f"{host}:{count}" for host, count in hosts)
        options = (self.hosts_option, listed) if listed and self.hosts_option else ()
        return self._start(*options, "-n", ranks).with_variables(self.gpu_variables())

    def one_task_per_host(self, hosts: Sequence[str], args: Sequence[str] = ()) -> Command:
        """The start of a line that runs one unbound task on each host, in any order, with the job's GPUs there."""
        return self._one_task(list(map(launchable, hosts)), args).with_variables(self.gpu_variables(hosts))

    @abc.abstractmethod
    def _one_task(self, hosts: Sequence[str], args: Sequence[str]) -> Command:
        """`args` are the user's own."""

    @abc.abstractmethod
    def planned_command(self, layout: TaskLayout, folder: Path) -> LaunchCommand:
        """For files that will stand in `folder`. Raises Inexpressible if it cannot put the ranks on their hosts."""

    def _start(self, *args: str | int | Path) -> Command:
        return Command((self.program, *self.subcommand, *map(str, args)))


def has_option(args: Sequence[str], *option: str) -> bool:
    """Whether `args` have this flag with values that begin so. A trace keeps a variable's name, and not its value."""
    return f"={'='.join(option).rstrip('=')}=" in f"={'='.join(args)}="


def is_among(flag: str, patterns: Sequence[str]) -> bool:
    """The patterns have no dashes, since most launchers take one or two."""
    name = re.sub(r"(?<=^-[a-zA-Z])[0-9]+$|=.*", "", flag).lstrip("-")
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def same_name(program: str, other: str) -> bool:
    return Path(program).name == Path(other).name
