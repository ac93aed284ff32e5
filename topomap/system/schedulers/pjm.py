"""Fujitsu's PJM."""

from topomap.system.schedulers.scheduler import Allocation, Scheduler, count_in


class Pjm(Scheduler):
    name = "pjm"
    job_id_variables = ("PJM_SUBJOBID", "PJM_JOBID")
    host_file_variables = ("PJM_O_NODEINF",)
    host_count_variables = ("PJM_NODE", "PJM_VNODES")

    def allocation(self) -> Allocation | None:
        """Its file names the hosts, and the number of ranks stands apart."""
        hosts = tuple(self.capacity())
        return Allocation(self.name, self.job_id(), hosts, ranks=count_in("PJM_MPI_PROC")) if hosts else None
