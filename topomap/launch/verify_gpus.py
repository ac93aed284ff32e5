"""The part of `verify` that judges GPUs, from what native/exec/checker.c says of each rank."""

from collections.abc import Iterator, Mapping

from topomap.launch.environment import gpu_list
from topomap.launch.job import Job
from topomap.launch.options import GpuVisibility

_Facts = Mapping[str, str]


def gpu_comparisons(
    job: Job, facts: Mapping[int, _Facts], visibility: GpuVisibility
) -> Iterator[tuple[int, str, str, str]]:
    """A rank, what is compared, and its planned and found value. A line without the wrapper leaves GPUs untouched."""
    lists = [gpu_list(share, visibility) for share in job.resources]
    for of_host in job.ranks_by_host:
        ranks = {rank: lists[job.resource_index[rank]] for rank in of_host.tolist() if rank in facts}
        ranks = {rank: gpus for rank, gpus in ranks.items() if gpus.variable}
        for rank, gpus in ranks.items() if visibility != "untouched" else ():
            found = facts[rank]
            planned = ",".join(found.get(f"gpu:{index}", f"GPU {index} (not the job's)") for index in gpus.visible)
            if visibility in ("auto", "by-rank"):
                planned = found.get("gpu-list", f"GPU {gpus.visible[0]} (not the job's)")
            yield rank, gpus.variable, planned, found.get(f"${gpus.variable}", "(not set)")
        yield from _sharing({rank: gpus.visible[0] for rank, gpus in ranks.items()}, facts)


def _sharing(planned: dict[int, int], facts: Mapping[int, _Facts]) -> Iterator[tuple[int, str, str, str]]:
    """Ranks of one host that together see fewer GPUs than the plan gives them, however their program chooses."""
    seen = {rank: frozenset(facts[rank]["gpus-seen"].split(",")) for rank in planned if facts[rank].get("gpus-seen")}
    crowded: dict[int, str] = {}
    for gpus in sorted(set(seen.values()), key=len):
        within = [rank for rank in seen if seen[rank] <= gpus]
        if len({planned[rank] for rank in within}) > len(gpus):
            found = f"{','.join(sorted(gpus, key=int))} for ranks {','.join(map(str, within))}"
            crowded = dict.fromkeys(within, found) | crowded
    return ((rank, "shared GPU", str(planned[rank]), found) for rank, found in sorted(crowded.items()))
