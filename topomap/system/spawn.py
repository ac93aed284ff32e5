"""Launch lines that follow no plan: one task on each host, or the launcher's own default placement."""

import os
from collections.abc import Sequence

from topomap.system.hostlist import compress_hostlist, launchable
from topomap.system.launchers.detect import Launcher
from topomap.system.launchers.slurm_gpus import daemon_gpus, finding_gpus, unplanned_gpus
from topomap.system.process import Command

# srun takes these from the batch job as options. A count of CPUs a task would shrink the step to part of each node,
# and the others contradict a layout of our own.
WITHOUT_SLURM_SHAPE: dict[str, None] = dict.fromkeys(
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


def flux_run(launcher: Launcher, hosts: Sequence[str], ranks: int) -> Command:
    """The start of a line that takes these hosts whole."""
    shape = (f"-N{len(hosts)}", f"-n{ranks}", "--exclusive", f"--requires=host:{compress_hostlist(hosts)}")
    return Command((launcher.program, "run", *shape))


def intel_bootstrap() -> dict[str, str]:
    """Given hosts by name, Intel MPI may turn to ssh even inside a Slurm job, where many sites forbid that."""
    unchosen = "SLURM_JOB_ID" in os.environ and "I_MPI_HYDRA_BOOTSTRAP" not in os.environ
    return {"I_MPI_HYDRA_BOOTSTRAP": "slurm"} if unchosen else {}


def one_task_a_host(launcher: Launcher, hosts: Sequence[str], launcher_args: Sequence[str] = ()) -> Command:
    """The start of a line that runs one unbound task on each host. Slurm and Flux number them in their own order.

    The task has all of the job's GPUs on its host.
    """
    count, names = str(len(hosts)), ",".join(map(launchable, hosts))
    match launcher.name:
        case "openmpi4" | "openmpi5":
            options = ["--host", names, "--map-by", "ppr:1:node", "--bind-to", "none", "-n", count]
        case "mpich":
            options = ["-hosts", names, "-ppn", "1", "-bind-to", "none", "-n", count]
        case "intelmpi":
            options = ["-hosts", names, "-ppn", "1", "-genv", "I_MPI_PIN", "off", "-n", count]
            return Command(
                (launcher.program, *options, *launcher_args), intel_bootstrap() | daemon_gpus(launcher, hosts)
            )
        case "cray":
            options = ["--hosts", names, "--ppn", "1", "--cpu-bind", "none", "-n", count]
        case "flux":
            return flux_run(launcher, hosts, len(hosts)).then(*launcher_args, "-o", "cpu-affinity=off")
        case _:
            options = [f"--nodelist={compress_hostlist(hosts)}", f"--nodes={count}", "--cpu-bind=none", "--output=all"]
            # The last of two options wins, and the user's are meant for the real job.
            return finding_gpus(Command((launcher.program, *launcher_args, *options), WITHOUT_SLURM_SHAPE), hosts)
    return Command((launcher.program, *options, *launcher_args), daemon_gpus(launcher, hosts))


def default_launch(launcher: Launcher, ranks: int, slots: Sequence[tuple[str, int]] = ()) -> Command:
    """The start of the line that a user would type. `slots` are hosts and their rank counts, outside an allocation."""
    listed = ",".join(f"{host}:{count}" for host, count in slots)
    match launcher.name:
        case "openmpi4" | "openmpi5" if slots:
            options = ["--host", listed]
        case "mpich" | "intelmpi" if slots:
            options = ["-hosts", listed]
        case "flux":
            options = ["run"]
        case _:
            options = []
    return Command((launcher.program, *options, "-n", str(ranks)), unplanned_gpus(launcher))
