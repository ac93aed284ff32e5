"""Intel MPI's `mpiexec`."""

import os
from collections.abc import Sequence
from pathlib import Path

from topomap.base.indexes import to_mask
from topomap.system.launchers.launcher import MAX_ARGUMENT_BYTES, LaunchCommand
from topomap.system.launchers.layout import TaskLayout
from topomap.system.launchers.mpich import Hydra
from topomap.system.process import Command
from topomap.system.schedulers.current import is_inside

_MACHINEFILE = "machinefile"


class IntelHydra(Hydra):
    name = "intelmpi"
    product = "Intel MPI"
    programs = ("mpiexec", "mpiexec.hydra")
    banners = (r"Intel\(R\) MPI Library.*?Version ([0-9.]+)",)

    def _one_task(self, hosts: Sequence[str], args: Sequence[str]) -> Command:
        options = ("-hosts", ",".join(hosts), "-ppn", "1", "-genv", "I_MPI_PIN", "off")
        return self._start(*options, "-n", len(hosts), *args).with_variables(_bootstrap())

    def planned_command(self, layout: TaskLayout, folder: Path) -> LaunchCommand:
        # One list serves all hosts, and needs exactly one mask per rank and `0x` before each. Any other is ignored.
        masks = ",".join(f"{to_mask(cpus):#x}" for cpus in layout.cpus_by_host[0])
        binds = len(set(layout.cpus_by_host)) == 1 and len(masks) <= MAX_ARGUMENT_BYTES
        pinning = {"I_MPI_PIN": "on", "I_MPI_PIN_DOMAIN": f"[{masks}]"} if binds else {"I_MPI_PIN": "off"}
        # Inside a batch job the scheduler's placement would otherwise win over the file.
        variables = {**pinning, **_bootstrap(), "I_MPI_JOB_RESPECT_PROCESS_PLACEMENT": "off"}
        command = self._start("-n", layout.ranks, "-machinefile", folder / _MACHINEFILE).with_variables(variables)
        lines = "".join(f"{layout.names[host]}:{count}\n" for host, count in layout.runs)
        return LaunchCommand({_MACHINEFILE: lines}, command, binds)


def _bootstrap() -> dict[str, str]:
    """Given hosts by name, Intel MPI may turn to ssh even inside a Slurm job, where many sites forbid that."""
    unchosen = is_inside("slurm") and "I_MPI_HYDRA_BOOTSTRAP" not in os.environ
    return {"I_MPI_HYDRA_BOOTSTRAP": "slurm"} if unchosen else {}
