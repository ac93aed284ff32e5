"""Schedulers that need only the names of their variables."""

from topomap.system.schedulers.scheduler import Scheduler


class Pbs(Scheduler):
    """Also Torque."""

    name = "pbs"
    job_id_variables = ("PBS_JOBID",)
    host_file_variables = ("PBS_NODEFILE",)
    host_count_variables = ("PBS_NUM_NODES",)


class Oar(Scheduler):
    name = "oar"
    job_id_variables = ("OAR_JOB_ID",)
    host_file_variables = ("OAR_NODEFILE", "OAR_NODE_FILE", "OAR_FILE_NODES")


class Cobalt(Scheduler):
    name = "cobalt"
    job_id_variables = ("COBALT_JOBID",)
    host_file_variables = ("COBALT_NODEFILE",)
    host_count_variables = ("COBALT_JOBSIZE",)


class LoadLeveler(Scheduler):
    name = "loadleveler"
    job_id_variables = ("LOADL_STEP_ID",)
    host_file_variables = ("LOADL_HOSTFILE",)
    host_list_variable = "LOADL_PROCESSOR_LIST"


class HtCondor(Scheduler):
    name = "htcondor"
    host_count_variables = ("_CONDOR_NPROCS",)


class AwsBatch(Scheduler):
    name = "awsbatch"
    host_count_variables = ("AWS_BATCH_JOB_NUM_NODES",)
