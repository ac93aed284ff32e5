"""The environment variables through which OpenMP, network libraries and GPU runtimes learn a rank's share."""

from topomap.base.indexes import Indexes, runs
from topomap.launch.job import Job, Share
from topomap.launch.options import LaunchOptions
from topomap.launch.settings_cards import card_variables
from topomap.launch.settings_gpus import gpu_variables
from topomap.launch.variables import Variable


def share_variables(job: Job, options: LaunchOptions) -> list[list[Variable]]:
    """For each of `job.shares`, in the order in which they are applied."""
    cards = card_variables(job, options)
    return [
        [*_openmp(share), *of_cards, *gpu_variables(share, options.gpu_visibility), *options.variables]
        for share, of_cards in zip(job.shares, cards, strict=True)
    ]


def _openmp(share: Share) -> list[Variable]:
    """The vendors' own affinity variables would win over the standard ones."""
    return [
        Variable("OMP_NUM_THREADS", str(len(share.binding.places))),
        Variable("OMP_PLACES", ",".join(map(_place, share.binding.places))),
        Variable("OMP_PROC_BIND", "close"),
        Variable("GOMP_CPU_AFFINITY", action="unset"),
        Variable("KMP_AFFINITY", action="unset"),
    ]


def _place(cpus: Indexes) -> str:
    """OpenMP writes a range as its start and length."""
    return (
        "{"
        + ",".join(f"{first}:{last - first + 1}" if last > first else str(first) for first, last in runs(cpus))
        + "}"
    )
