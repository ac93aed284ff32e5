"""The files that `topomap extrapolate` reads, and the one that it may write."""

import os
from collections.abc import Sequence
from pathlib import Path

from topomap.base.errors import TopomapError
from topomap.base.files import StrPath, writing
from topomap.trace.history.choice import holds_jobs, traces_at_all_ranks
from topomap.trace.readers.formats import read_traffic
from topomap.trace.readers.options import ReadOptions
from topomap.trace.recording.folder import MERGED_FILE
from topomap.trace.traffic import TRAFFIC_FORMAT, Traffic


def read_traces(
    paths: Sequence[Traffic | StrPath], options: ReadOptions | None = None, name: str | None = None
) -> list[Traffic]:
    """A history of `topomap auto` stands for all the traces of its one job, or of the job called `name`."""
    if wrong := [each for each in paths if not isinstance(each, Traffic | str | os.PathLike)]:
        raise TopomapError(f"a trace cannot be {type(wrong[0]).__name__}", hint="give `Traffic`, or paths")
    histories = [each for each in paths if not isinstance(each, Traffic) and holds_jobs(Path(each))]
    if name is not None and not histories:
        raise TopomapError("--name chooses a job in a history, and none of the traces is one", hint="leave it out")
    traces: list[Traffic] = []
    for path in paths:
        if isinstance(path, Traffic):
            traces.append(path)
        else:
            traces += traces_at_all_ranks(Path(path), name) if path in histories else [read_traffic(path, options)]
    return traces


def check_output(path: StrPath, inputs: Sequence[StrPath], *, force: bool) -> None:
    """Passes if nothing is there, or with `force` if traffic is that is none of the `inputs`."""
    TRAFFIC_FORMAT.check_replaceable(path)
    file = Path(os.path.realpath(path))
    with writing(Path(path)):
        if not file.is_file() or not file.stat().st_size:
            return
    for given in (Path(os.path.realpath(each)) for each in inputs):
        if file.is_relative_to(given) and (file == given or holds_jobs(given) or file.name == MERGED_FILE):
            raise TopomapError("this is one of the traces", hint="choose another name with -o", path=path)
    if not force:
        raise TopomapError("there is already traffic here", hint="pass --force to replace it", path=path)
