"""Intel MPI's `mpiexec`."""

from pathlib import Path

from topomap.base.indexes import to_mask
from topomap.launch.job import Job
from topomap.launch.launchers.expression import MAX_ARGUMENT_BYTES, LaunchCommand
from topomap.system.launchers.detect import Launcher
from topomap.system.process import Command
from topomap.system.spawn import intel_bootstrap

_MACHINEFILE = "machinefile"


def express(job: Job, launcher: Launcher, folder: Path) -> LaunchCommand:
    # One list serves all hosts, and needs exactly a mask a rank and `0x` before each. Any other is ignored.
    masks = ",".join(f"{to_mask(cpus):#x}" for cpus in job.cpus_by_host[0])
    binds = len(set(job.cpus_by_host)) == 1 and len(masks) <= MAX_ARGUMENT_BYTES
    pinning = {"I_MPI_PIN": "on", "I_MPI_PIN_DOMAIN": f"[{masks}]"} if binds else {"I_MPI_PIN": "off"}
    command = Command(
        (launcher.program, "-n", str(job.ranks), "-machinefile", str(folder / _MACHINEFILE)),
        # Inside a batch job the scheduler's placement would otherwise win over the file.
        {**pinning, **intel_bootstrap(), "I_MPI_JOB_RESPECT_PROCESS_PLACEMENT": "off"},
    )
    lines = "".join(f"{job.names[host]}:{count}\n" for host, count in job.runs)
    return LaunchCommand({_MACHINEFILE: lines}, command, "hydra", binds)
