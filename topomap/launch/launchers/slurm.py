"""Slurm's `srun`."""

from pathlib import Path

from topomap.base.indexes import to_mask
from topomap.launch.job import Job
from topomap.launch.launchers.expression import MAX_ARGUMENT_BYTES, LaunchCommand
from topomap.system.launchers.detect import Launcher
from topomap.system.process import Command
from topomap.system.spawn import WITHOUT_SLURM_SHAPE

_HOSTFILE = "hostfile"


def express(job: Job, launcher: Launcher, folder: Path) -> LaunchCommand:
    # Every host gets the same list, by local rank. Slurm documents it only for whole nodes.
    whole_nodes = all(share.allowed.cpus in (None, share.node.cpus) for share in job.resources)
    masks = ",".join(f"{to_mask(cpus):#x}" for cpus in job.common_cpus or ())
    binds = whole_nodes and 0 < len(masks) <= MAX_ARGUMENT_BYTES
    options = [
        f"--ntasks={job.ranks}",
        "--distribution=arbitrary",
        f"--cpu-bind=mask_cpu:{masks}" if binds else "--cpu-bind=none",
        # A rank that is not in its place must end the step, or the others wait for it until the time limit.
        "--kill-on-bad-exit=1",
        *(["--overcommit"] if job.oversubscribed else []),
    ]
    command = Command((launcher.program, *options), {**WITHOUT_SLURM_SHAPE, "SLURM_HOSTFILE": str(folder / _HOSTFILE)})
    return LaunchCommand({_HOSTFILE: job.host_lines()}, command, "slurm", binds)
