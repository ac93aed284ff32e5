"""Flux, which keeps the job's id and hosts in its broker and not in variables."""

from topomap.system.hostlist import expand_hostlist
from topomap.system.process import Command, capture
from topomap.system.schedulers.scheduler import Allocation, Scheduler, variable


class Flux(Scheduler):
    name = "flux"
    submit_commands = ("flux batch", "flux submit", "flux bulksubmit")

    def is_inside(self) -> bool:
        return bool(variable("FLUX_URI"))

    def job_id(self) -> str:
        allocation = self.allocation()
        return allocation.job_id if allocation else ""

    def allocation(self) -> Allocation | None:
        """The system's own instance, which has no job id, is the whole cluster and no allocation.

        An instance that was started inside a Slurm job has no id either, and takes that job's.
        """
        if not self.is_inside():
            return None
        job_id, hosts = (capture(Command(("flux", "getattr", name)), timeout_s=30) for name in ("jobid", "hostlist"))
        outer_id = variable("SLURM_JOB_ID")
        if hosts.returncode or (job_id.returncode and not outer_id):
            return None
        return Allocation(self.name, job_id.stdout.strip() or outer_id, tuple(expand_hostlist(hosts.stdout)))
