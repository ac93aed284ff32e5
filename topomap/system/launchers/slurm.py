"""Slurm's `srun`."""

import contextlib
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from topomap.base.errors import TopomapError, notice
from topomap.base.indexes import to_mask
from topomap.system.hostlist import compress_hostlist
from topomap.system.launchers import slurm_gpus
from topomap.system.launchers.launcher import (
    MAX_ARGUMENT_BYTES,
    Inexpressible,
    LaunchCommand,
    Launcher,
    Option,
    has_option,
)
from topomap.system.launchers.layout import TaskLayout
from topomap.system.process import Command, capture, version_numbers
from topomap.system.schedulers.current import current_allocation

_HOSTFILE = "hostfile"
# srun takes these from the batch job as options. A count of CPUs per task would shrink the step to part of each node,
# and the others contradict a layout of our own.
_WITHOUT_JOB_SHAPE = dict.fromkeys(
    (
        "SLURM_CPUS_PER_TASK",
        "SRUN_CPUS_PER_TASK",
        "SLURM_TRES_PER_TASK",
        "SLURM_NTASKS_PER_NODE",
        "SLURM_NNODES",
        "SLURM_JOB_NUM_NODES",
        "SLURM_HINT",
        "SLURM_HOSTFILE",
    )
)
_STREAM_VARIABLES = {
    "SLURM_LABELIO": "--label",
    **dict.fromkeys(("SRUN_INPUT", "SLURM_STDINMODE"), "--input"),
    **dict.fromkeys(("SRUN_OUTPUT", "SLURM_STDOUTMODE"), "--output"),
    **dict.fromkeys(("SRUN_ERROR", "SLURM_STDERRMODE"), "--error"),
}
_SITE_PMI = re.compile(r"^MpiDefault\s*=\s*(?!none|\(null\))(\S+)", re.M)
_VERSION = re.compile(r"^SLURM_VERSION\s*=\s*([0-9.]+)", re.M)


class Srun(Launcher):
    """It has no banner, because even `srun --version` waits for the controller."""

    name = rank_source = "slurm"
    product = "Slurm"
    programs = ("srun",)
    # An MPI library's own launcher comes first, since it is sure to be able to start that library.
    priority = 1
    placement_options = (
        *("n", "ntasks*", "N", "nodes", "w", "nodelist", "c", "cpus-per-*"),
        *("m", "distribution", "cpu?bind", "hint", "O", "overcommit", "oversubscribe"),
    )
    gpu_options = slurm_gpus.BINDING_OPTIONS
    rank_streams = r"([uvKO]*l[uvKO]*|label)(=.*)?|([oei]|output|error|input)=?(.*%\d*t.*|0*[1-9]\d*)"
    attaches_values = queues_jobs = offers_pmi = binds_gpus = True
    host_variable = "SLURMD_NODENAME"

    def check_usable(self) -> None:
        if current_allocation() is None:
            raise TopomapError(
                "srun is the launcher, and this is not inside a Slurm job",
                hint="put this line in a batch script, or after `salloc -N NODES --exclusive`",
            )

    def options_in_environment(self) -> list[Option]:
        return [(flag, os.environ[name]) for name, flag in _STREAM_VARIABLES.items() if name in os.environ]

    def pass_variables(self, args: Sequence[str], variables: Mapping[str, str]) -> Command:
        """Names the variables in the user's own export list, since that list cannot hold a value with a comma."""

        def widened(exported: str) -> str:
            kept = [name for name in exported.split(",") if name.upper() not in ("NONE", "NIL")]
            return exported if "ALL" in map(str.upper, kept) else ",".join([*kept, *variables])

        changed: list[str] = []
        for _, section in itertools.groupby(args, lambda word: word == ":"):
            options, program = self.parse(list(section))
            for flag, *values in options:
                if flag.startswith("--export="):
                    changed.append("--export=" + widened(flag.partition("=")[2]))
                else:
                    changed += [flag, *(map(widened, values) if flag == "--export" else values)]
            changed += program
        lists = {
            name: widened(os.environ[name]) for name in ("SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV") if name in os.environ
        }
        return Command(tuple(changed), {**variables, **lists})

    def carried_args(self, traced: Sequence[Option], own_args: Sequence[str]) -> tuple[str, ...]:
        chosen = (word for word in map("=".join, traced) if re.fullmatch(r"--mpi=\w+", word))
        return () if has_option(own_args, "--mpi") else tuple(chosen)

    def pmi_args(self, wanted: Sequence[str], args: Sequence[str]) -> tuple[str, ...]:
        """With no interface, each rank is a job of one. The user's choice wins, then the site's, then the library's."""
        if not wanted or has_option(args, "--mpi"):
            return ()
        if chosen := os.environ.get("SLURM_MPI_TYPE"):
            return (f"--mpi={chosen}",)
        if site := _SITE_PMI.search(_ask("scontrol", "show", "config")):
            return (f"--mpi={site[1]}",)
        offered = _ask(self.program, "--mpi=list").split() or wanted
        return next(((f"--mpi={name}",) for name in wanted if name in offered), ())

    def uses_pmi2(self, args: Sequence[str]) -> bool:
        return has_option(args, "--mpi", "pmi2")

    def block_args(self, layout: TaskLayout) -> tuple[str, ...]:
        """Options in place of the host file, under which PMI-2 tells MPICH truly which ranks share a host.

        Before 24.05 it does so only for Slurm's own distributions, and MPICH would otherwise use no shared memory.
        """
        if (options := _own_distribution(layout)) or layout.ranks == len(layout.names):
            return options
        problem = (
            "in this order, Slurm's PMI-2 tells MPICH that no two ranks share a host, so it would use no shared memory"
        )
        remedy = "launch with --launcher mpich, or place with --within-nodes and --ranks-per-node"
        version = _VERSION.search(_ask("scontrol", "show", "config"))
        if version is None:
            notice(f"before Slurm 24.05, {problem}; {remedy}")
        elif version_numbers(version[1]) < (24, 5):
            raise Inexpressible(problem, hint=remedy)
        return ()

    def thread_args(self, cpus: int | None) -> tuple[str, ...]:
        return (f"--cpus-per-task={cpus}" if cpus else "--cpu-bind=none",)

    def baseline_args(self, threads: int, *, oversubscribed: bool) -> tuple[str, ...]:
        return ("--overcommit" if oversubscribed else f"--cpus-per-task={threads}",)

    def with_all_gpus(self, command: Command, *, keep_map: bool) -> Command:
        return slurm_gpus.undivided(command, keep_map=keep_map)

    def _one_task(self, hosts: Sequence[str], args: Sequence[str]) -> Command:
        # The last of two options wins, and the user's are meant for the real job.
        step = self._start(*args, *_on_hosts(hosts), "--cpu-bind=none", "--output=all")
        return slurm_gpus.once_per_host(step.with_variables(_WITHOUT_JOB_SHAPE), hosts)

    def planned_command(self, layout: TaskLayout, folder: Path) -> LaunchCommand:
        # Every host gets the same list, by local rank. Slurm documents it only for whole nodes.
        masks = ",".join(f"{to_mask(cpus):#x}" for cpus in layout.common_cpus)
        binds = all(host.whole for host, _ in layout.cpu_sets) and 0 < len(masks) <= MAX_ARGUMENT_BYTES
        command = self._start(
            f"--ntasks={layout.ranks}",
            "--distribution=arbitrary",
            f"--cpu-bind=mask_cpu:{masks}" if binds else "--cpu-bind=none",
            # A rank that is not in its place must end the step, or the others wait for it until the time limit.
            "--kill-on-bad-exit=1",
            *(["--overcommit"] if layout.oversubscribed else []),
        ).with_variables({**_WITHOUT_JOB_SHAPE, "SLURM_HOSTFILE": str(folder / _HOSTFILE)})
        return LaunchCommand({_HOSTFILE: layout.host_lines()}, command, binds)


def _on_hosts(hosts: Sequence[str]) -> tuple[str, str]:
    return f"--nodelist={compress_hostlist(hosts)}", f"--nodes={len(hosts)}"


def _own_distribution(layout: TaskLayout) -> tuple[str, ...]:
    """For a job that fills its hosts in Slurm's order: as allocated, or with as many ranks on all but the last."""
    allocation, used = current_allocation(), set(layout.names)
    # Slurm puts n2 before n10.
    in_order = sorted(used, key=lambda host: re.sub("[0-9]+", lambda number: number[0].zfill(20), host))
    if allocation and used <= set(allocation.hosts):
        in_order = [host for host in allocation.hosts if host in used]
    if [layout.names[host] for host, _ in layout.runs] != in_order:
        return ()
    hosts, counts = _on_hosts(in_order), tuple(count for _, count in layout.runs)
    # srun refuses a count per node in a job that has one per GPU.
    if len(set(counts)) == 1 and "SLURM_NTASKS_PER_GPU" not in os.environ:
        return (*hosts, f"--ntasks-per-node={counts[0]}", "--distribution=block")
    if set(counts[:-1]) <= {counts[0]} and counts[-1] <= counts[0]:
        return (*hosts, f"--distribution=plane={counts[0]}")
    return (*hosts, "--distribution=block") if allocation and allocation.capacity == counts else ()


def _ask(*argv: str) -> str:
    """Empty where Slurm is not installed or does not answer."""
    with contextlib.suppress(TopomapError):
        result = capture(Command(argv), timeout_s=60)
        return "" if result.returncode else result.stdout + result.stderr
    return ""
