"""Schedulers that need little more than the names of their variables."""

from topomap.system.schedulers.scheduler import Allocation, Scheduler, count_in


class Pbs(Scheduler):
    """Also Torque."""

    name = "pbs"
    submit_commands = ("qsub",)
    job_id_variables = ("PBS_JOBID",)
    host_file_variables = ("PBS_NODEFILE",)
    host_count_variables = ("PBS_NUM_NODES",)


class Oar(Scheduler):
    name = "oar"
    submit_commands = ("oarsub",)
    job_id_variables = ("OAR_JOB_ID",)
    host_file_variables = ("OAR_NODEFILE", "OAR_NODE_FILE", "OAR_FILE_NODES")


class Cobalt(Scheduler):
    name = "cobalt"
    job_id_variables = ("COBALT_JOBID",)
    host_file_variables = ("COBALT_NODEFILE",)
    host_count_variables = ("COBALT_JOBSIZE",)


class LoadLeveler(Scheduler):
    name = "loadleveler"
    submit_commands = ("llsubmit",)
    job_id_variables = ("LOADL_STEP_ID",)
    host_file_variables = ("LOADL_HOSTFILE",)
    host_list_variable = "LOADL_PROCESSOR_LIST"


class Pjm(Scheduler):
    """Fujitsu's."""

    name = "pjm"
    submit_commands = ("pjsub",)
    job_id_variables = ("PJM_SUBJOBID", "PJM_JOBID")
    host_file_variables = ("PJM_O_NODEINF",)
    host_count_variables = ("PJM_NODE", "PJM_VNODES")

    def allocation(self) -> Allocation | None:
        """Its file names the hosts, and the number of ranks stands apart."""
        hosts = tuple(self.capacity())
        return Allocation(self.name, self.job_id(), hosts, ranks=count_in("PJM_MPI_PROC")) if hosts else None


class HtCondor(Scheduler):
    name = "htcondor"
    submit_commands = ("condor_submit",)
    host_count_variables = ("_CONDOR_NPROCS",)


class AwsBatch(Scheduler):
    name = "awsbatch"
    host_count_variables = ("AWS_BATCH_JOB_NUM_NODES",)
