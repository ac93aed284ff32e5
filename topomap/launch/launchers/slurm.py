"""Slurm's `srun`."""

from pathlib import Path

from topomap.base.indexes import to_mask
from topomap.launch.job import Job
from topomap.launch.launchers.expression import MAX_ARGUMENT_BYTES, Expression
from topomap.system.allocation import current_allocation
from topomap.system.hostlist import compress_hostlist
from topomap.system.launcher import Launcher
from topomap.system.process import Command
from topomap.system.spawn import WITHOUT_SLURM_SHAPE

_HOSTFILE = "hostfile"


def express(job: Job, launcher: Launcher, folder: Path) -> Expression:
    # Every host gets the same list, by local rank. Slurm documents it only for whole nodes.
    whole_nodes = all(share.allowed.cpus in (None, share.node.cpus) for share in job.shares)
    masks = ",".join(f"{to_mask(cpus):#x}" for cpus in job.common_cpus or ())
    binds = whole_nodes and 0 < len(masks) <= MAX_ARGUMENT_BYTES
    options = [
        f"--ntasks={job.ranks}",
        "--distribution=arbitrary",
        f"--cpu-bind=mask_cpu:{masks}" if binds else "--cpu-bind=none",
        # A rank that is not in its place must end the step, or the others wait for it until the time limit.
        "--kill-on-bad-exit=1",
        *(["--overcommit"] if job.oversubscribed else []),
        *(["--gpu-bind=none"] if any(share.binding.gpus for share in job.shares) else []),
    ]
    command = Command((launcher.program, *options), {**WITHOUT_SLURM_SHAPE, "SLURM_HOSTFILE": str(folder / _HOSTFILE)})
    return Expression({_HOSTFILE: job.host_lines()}, command, "slurm", binds)


def block_options(job: Job) -> tuple[str, ...]:
    """Options that replace the host file, if the job fills the allocated hosts in equal blocks and in Slurm's order."""
    allocation, used = current_allocation(), set(job.names)
    in_order = [host for host in allocation.hosts if host in used] if allocation else []
    each = job.ranks // len(used)
    if [(job.names[host], count) for host, count in job.runs] != [(host, each) for host in in_order]:
        return ()
    hosts = (f"--nodelist={compress_hostlist(in_order)}", f"--nodes={len(used)}")
    return (*hosts, f"--ntasks-per-node={each}", "--distribution=block")
