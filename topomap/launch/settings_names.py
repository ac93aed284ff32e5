"""The names in a file of settings: which are Open MPI's parameters, and which must not be given to every rank."""

import re

from topomap.base.errors import TopomapError, quoted

MCA_PREFIX = "OMPI_MCA_"

# A parameter of Open MPI 4.1 or 5.0 begins with its framework. Frameworks such as `threads` and `memory` are left out,
# since a program's own variable is likelier to have such a name.
_MCA_PARAMETER = re.compile(
    r"(accelerator|bml|btl|coll|errmgr|ess|fbtl|fcoll|fs|grpcomm|hwloc|io|iof|memheap|mpool|mtl|odls|oob|osc|patcher"
    r"|plm|pmix|pml|ras|rcache|regx|rmaps|rml|routed|rtc|schizo|scoll|sharedfp|shmem|smsc|spml|sshmem|vprotocol)"
    r"(_[\w.]+)?|(mca|mpi|ompi|opal|orte|oshmem|prte|(if|memory|op|state|threads|topo)_base)_[\w.]+",
    re.ASCII,
)

# Names, what is wrong with setting them in every rank, and the remedy. The first row that fits counts.
_REFUSED = (
    (
        r"(OMPI|PRTE)_MCA_(rmaps|hwloc_base_(bind|cpu|mem|use_hwthreads)|hwloc_default|orte_rankfile).*"
        r"|HYDRA_(BINDING|MAPPING|MEMBIND)|I_MPI_PIN(_.*)?|I_MPI_PERHOST|SLURM_(CPU_BIND.*|MEM_BIND.*|DISTRIBUTION)"
        r"|MPICH_RANK_REORDER_(METHOD|FILE)|(MV2|MVP)_(CPU_MAPPING|CPU_BINDING_\w+|HYBRID_BINDING_POLICY)"
        r"|GOMP_CPU_AFFINITY",
        "places or binds ranks, which the plan does",
        "take this line out; the options of `topomap place` change the placement",
    ),
    (
        r"(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK",
        "would give every rank the same GPUs, in place of those that the plan gives it",
        "export it before `topomap place` and `topomap run`, to limit the GPUs that the plan shares out",
    ),
    (
        r"OMPI_(COMM_WORLD_\w+|UNIVERSE_SIZE)|PMI_(RANK|SIZE|FD|PORT|ID|JOBID|LOCAL_\w+)|(LOCAL_)?(RANK|WORLD_SIZE)"
        r"|PMIX_(RANK|ID|NAMESPACE|HOSTNAME|SERVER_\w+)|MPI_LOCAL(RANKID|NRANKS)|PALS_\w*(RANKID|NODEID|APID)"
        r"|FLUX_(TASK|JOB)_\w+|SLURM_((PROC|LOCAL|NODE|JOB|STEP)ID|(JOB|STEP)_\w+)"
        r"|TOPOMAP_(RANK|PLAN_FILE|GUARD|NICS|GPUS|GPU_ADDRESSES|INHERITED_GPUS)",
        "tells each rank its place in the job, so the launcher or topomap must set it",
        "take this line out",
    ),
    (
        r"OMPI_MCA_((ess|odls|oob|plm|prte|ras|routed)(_.*)?|orte_(default_hostfile|keep_fqdn_hostnames|launch_agent)"
        r"|mca_base_env_list)|PRTE_MCA_.*|HYDRA_.*|I_MPI_HYDRA_.*|SLURM_(MPI_TYPE|HOSTFILE|EXPORT_ENV)|SRUN_.*",
        "is read by the launcher, and these settings reach only the ranks",
        "export it before `topomap run`, or pass it with --launcher-arg",
    ),
)


def is_mca_parameter(name: str) -> bool:
    return bool(_MCA_PARAMETER.fullmatch(name))


def mca_variable(parameter: str, mpi: str | None) -> str:
    if mpi not in (None, "openmpi4", "openmpi5", "spectrum", "other"):
        raise TopomapError(
            f"{quoted(parameter)} is a parameter of Open MPI, and the program uses {mpi}",
            hint=f"take this line out, or write `export {parameter}=VALUE` if it is a variable of your own",
        )
    return MCA_PREFIX + parameter


def check_settable(name: str, value: str) -> None:
    """Raises if every rank's having this value would undo the plan, break the job or have no effect."""
    for pattern, problem, remedy in _REFUSED:
        if re.fullmatch(pattern, name):
            raise TopomapError(f"{name} {problem}", hint=remedy)
    if name in ("MV2_ENABLE_AFFINITY", "MVP_ENABLE_AFFINITY") and value != "0":
        raise TopomapError(f"{name} lets MVAPICH bind the ranks again, against the plan", hint="take this line out")
    if (name == "OMP_PLACES" and re.match(r"\s*[{!0-9]", value)) or (name == "KMP_AFFINITY" and "proclist" in value):
        raise TopomapError(
            f"{name} names CPUs, so the threads of all ranks would crowd onto the same ones",
            hint="write OMP_PLACES=cores, which means each rank's own",
        )
