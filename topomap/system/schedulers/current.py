"""The batch job that this process runs in, whichever scheduler started it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from topomap.base.errors import TopomapError, notice, quoted
from topomap.base.files import StrPath
from topomap.system.schedulers import SCHEDULERS
from topomap.system.schedulers.scheduler import Allocation, variable


def current_allocation() -> Allocation | None:
    return next(filter(None, (scheduler.allocation() for scheduler in SCHEDULERS)), None)


def check_only_this_host(host_file_variables: Iterable[str] = ()) -> None:
    """For a plan that falls to this machine because no allocation was found. Raises TopomapError if there are more.

    Launchers take their hosts from the files that `host_file_variables` name.
    """
    for name in (name for scheduler in SCHEDULERS for name in scheduler.host_count_variables):
        if variable(name) not in ("", "0", "1"):
            raise TopomapError(
                f"{name} is {quoted(variable(name))}, so this job has several hosts, but no variable lists them",
                hint="name them with --hosts, and describe them with --node",
            )
    if given := next(filter(variable, host_file_variables), None):
        notice(f"the plan is for this machine alone; for the hosts in {given}, pass --hosts {quoted(variable(given))}")
    elif job_id := current_job_id():
        notice(f"job {quoted(job_id)} lists no hosts, so the plan is for this machine alone; --hosts names others")


def expand_job_id(path: StrPath) -> Path:
    """Replaces `%j` with the job's id, or outside a job with this process's. `%%` is a per cent sign."""
    text = os.fspath(path)
    if "%j" not in text:
        return Path(text)
    job_id = re.sub(r"[^\w.-]", "_", current_job_id() or str(os.getpid()))
    return Path(re.sub("%[j%]", lambda code: job_id if code[0] == "%j" else "%", text))


def current_job_id() -> str:
    """Empty outside a batch job."""
    return next(filter(None, (scheduler.job_id() for scheduler in SCHEDULERS)), "")
