"""Launch lines that follow no plan: one task on each host, or the launcher's own default placement."""

import os
from collections.abc import Sequence

from topomap.base.errors import notice
from topomap.system.allocation import current_allocation
from topomap.system.hostlist import compress_hostlist, launchable
from topomap.system.launcher import Launcher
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
# With any of these, srun gives a task only a part of its step's GPUs.
_WITHOUT_GPU_BINDING: dict[str, None] = dict.fromkeys(
    (
        "SLURM_GPUS_PER_TASK",
        "SLURM_TRES_PER_TASK",
        "SLURM_NTASKS_PER_GPU",
        "SLURM_NTASKS_PER_TRES",
        "SLURM_GPU_BIND",
        "SLURM_TRES_BIND",
    )
)


def whole_host_gpus(hosts: Sequence[str]) -> dict[str, str | None]:
    """Variables with which srun gives all of the job's GPUs on a host to a single task, such as a launcher's daemon.

    A step inherits a count for each task from the controller unless it states its own. That is one number for all
    hosts, so it is the least of theirs.
    """
    allocation = current_allocation()
    if allocation is None or (allocation.gpu_binding == "none" and allocation.gpus is None):
        return {}
    if allocation.gpus is None:
        return dict(_WITHOUT_GPU_BINDING)
    counts = dict(zip(allocation.hosts, allocation.gpus, strict=True))
    least = min(counts.get(host, min(allocation.gpus)) for host in hosts)
    return {**_WITHOUT_GPU_BINDING, "SLURM_GPUS": None, "SLURM_GPUS_PER_NODE": None, "SLURM_GRES": f"gpu:{least}"}


def flux_run(launcher: Launcher, hosts: Sequence[str], ranks: int) -> Command:
    """The start of a line that takes these hosts whole."""
    shape = (f"-N{len(hosts)}", f"-n{ranks}", "--exclusive", f"--requires=host:{compress_hostlist(hosts)}")
    return Command((launcher.program, "run", *shape))


def intel_bootstrap() -> dict[str, str]:
    """Given hosts by name, Intel MPI may turn to ssh even inside a Slurm job, where many sites forbid that."""
    unchosen = "SLURM_JOB_ID" in os.environ and "I_MPI_HYDRA_BOOTSTRAP" not in os.environ
    return {"I_MPI_HYDRA_BOOTSTRAP": "slurm"} if unchosen else {}


def one_task_a_host(launcher: Launcher, hosts: Sequence[str], launcher_args: Sequence[str] = ()) -> Command:
    """The start of a line that runs one unbound task on each host. Slurm and Flux number them in their own order."""
    count, names = str(len(hosts)), ",".join(map(launchable, hosts))
    match launcher.name:
        case "openmpi4" | "openmpi5":
            options = ["--host", names, "--map-by", "ppr:1:node", "--bind-to", "none", "-n", count]
        case "mpich":
            options = ["-hosts", names, "-ppn", "1", "-bind-to", "none", "-n", count]
        case "intelmpi":
            options = ["-hosts", names, "-ppn", "1", "-genv", "I_MPI_PIN", "off", "-n", count]
            return Command((launcher.program, *options, *launcher_args), intel_bootstrap())
        case "cray":
            options = ["--hosts", names, "--ppn", "1", "--cpu-bind", "none", "-n", count]
        case "flux":
            return flux_run(launcher, hosts, len(hosts)).then(*launcher_args, "-o", "cpu-affinity=off")
        case _:
            options = [f"--nodelist={compress_hostlist(hosts)}", f"--nodes={count}", f"--ntasks={count}"]
            options += ["--ntasks-per-node=1", "--cpu-bind=none", "--output=all"]
            # The last of two options wins, and the user's are meant for the real job.
            return Command((launcher.program, *launcher_args, *options), WITHOUT_SLURM_SHAPE)
    return Command((launcher.program, *options, *launcher_args))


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
    return Command((launcher.program, *options, "-n", str(ranks)), _gpus_past_srun(launcher))


def _gpus_past_srun(launcher: Launcher) -> dict[str, str | None]:
    """Without these, all ranks of a host would share the GPUs that srun gives to their launcher's one daemon."""
    allocation = current_allocation()
    if allocation is None or launcher.name == "slurm":
        return {}
    if allocation.gpu_binding != "none":
        notice(
            f"the job asks for GPUs by task, which {launcher.title} does not hand out: without a plan each rank sees "
            "all of its node's, and with --launcher slurm its own"
        )
    return whole_host_gpus(allocation.hosts)
