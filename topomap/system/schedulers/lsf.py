"""IBM Spectrum LSF."""

from collections import Counter

from topomap.base.errors import TopomapError, quoted
from topomap.system.schedulers.scheduler import COUNT, UNSET_HINT, Scheduler, variable


class Lsf(Scheduler):
    name = "lsf"
    submit_commands = ("bsub",)
    job_id_variables = ("LSB_JOBID",)
    array_index_variable = "LSB_JOBINDEX"
    host_file_variables = ("LSB_DJOB_HOSTFILE",)
    host_list_variable = "LSB_HOSTS"

    def capacity(self) -> Counter[str]:
        """LSF leaves out a list that would be too long for a variable."""
        words = variable("LSB_MCPU_HOSTS").split()
        if len(words) % 2 or not all(map(COUNT.fullmatch, words[1::2])):
            problem = f"LSB_MCPU_HOSTS is {quoted(' '.join(words))}, not pairs of host and count"
            raise TopomapError(problem, hint=UNSET_HINT)
        capacity: Counter[str] = Counter()
        for host, count in zip(words[::2], words[1::2], strict=True):
            capacity[host] += int(count)
        return capacity or super().capacity()
