"""Grid Engine, which can grant a job certain cores and leave it to the job to keep to them."""

import re
from collections import Counter

from topomap.base.errors import TopomapError, quoted
from topomap.system.schedulers.scheduler import COUNT, UNSET_HINT, Allocation, Scheduler, variable

_SOCKET_AND_CORE = re.compile(r"([0-9]{1,9}),([0-9]{1,9})")


class GridEngine(Scheduler):
    name = "gridengine"
    submit_commands = ("qsub",)
    job_id_variables = ("JOB_ID",)
    array_index_variable = "SGE_TASK_ID"
    host_file_variables = ("PE_HOSTFILE",)
    host_count_variables = ("NHOSTS",)

    def job_id(self) -> str:
        """JOB_ID is too common a name to mean Grid Engine by itself."""
        return super().job_id() if variable("NSLOTS", "PE_HOSTFILE") else ""

    def allocation(self) -> Allocation | None:
        """A line has a host, its slots in one queue, that queue, and under `-binding pe` the cores, as in 0,2:0,3."""
        capacity: Counter[str] = Counter()
        cores: dict[str, list[tuple[int, int]]] = {}
        for number, line in enumerate(self.host_file_text().splitlines(), 1):
            match line.split():
                case []:
                    continue
                case [host, count, *rest] if COUNT.fullmatch(count):
                    capacity[host] += int(count)
                    pairs = _SOCKET_AND_CORE.findall(" ".join(rest[1:]))
                    cores.setdefault(host, []).extend((int(package), int(core)) for package, core in pairs)
                case _:
                    problem = f"{quoted(line)} is not a host and its slots, as PE_HOSTFILE should have"
                    raise TopomapError(problem, hint=UNSET_HINT, path=variable("PE_HOSTFILE"), line=number)
        if not (capacity := +capacity):
            return None
        hosts, counts = zip(*capacity.items(), strict=True)
        bound = tuple(tuple(cores[host]) for host in hosts) if any(cores.values()) else None
        return Allocation(self.name, self.job_id(), hosts, counts, sum(counts), cores=bound)
