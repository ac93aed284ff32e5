"""A trace folder holds `nodes/`, which the job's collectors write to, or the one file that is merged from it.

While `nodes/` exists it is the trace, since it may still change. A merged file beside it is only a copy.
"""

import contextlib
import os
import secrets
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from topomap.base.errors import TopomapError
from topomap.base.files import StrPath, check_replaceable, folder_kind, mark_folder, writing
from topomap.trace.recording import launch_line
from topomap.trace.recording.assembly import assemble
from topomap.trace.recording.node_files import missing_ranks, read_headers, read_records
from topomap.trace.traffic import TRAFFIC_FORMAT, Traffic

KIND = "trace"
MERGED_FILE = "traffic.npz"
_NODES = "nodes"
_POLL_S = 0.05


def prepare(path: StrPath, *, force: bool = False, line: Sequence[str] = ()) -> Path:
    """Makes a folder ready for a job, and returns its absolute path. An older trace stays until the next merge."""
    check_replaceable(path, KIND, force=force)
    folder = Path(path).resolve()
    with writing(Path(path)):
        folder.mkdir(parents=True, exist_ok=True)
        mark_folder(folder, KIND)
        if has_node_files(folder):
            with contextlib.suppress(TopomapError):
                read_folder(folder).save(folder / MERGED_FILE)
        _remove_nodes(folder)
        (folder / _NODES).mkdir()
        launch_line.write(folder / _NODES, line)
    return folder


def abandon(folder: Path) -> None:
    """Undoes `prepare` after a job that recorded nothing. Whatever else the job put there stays."""
    with contextlib.suppress(OSError):
        _remove_nodes(folder)
        if len(entries := list(folder.iterdir())) == 1 and folder_kind(folder) == KIND:
            entries[0].unlink()


def has_node_files(folder: Path) -> bool:
    return bool(_node_files(folder))


def wait_until_settled(folder: Path, timeout_s: float) -> None:
    """Collectors write their last file after a killed job's launcher has gone."""
    deadline = time.monotonic() + timeout_s
    while not _is_settled(folder) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
        # This makes an NFS client look at the folder again.
        with contextlib.suppress(OSError):
            os.utime(folder / _NODES)


def read_folder(folder: Path) -> Traffic:
    """The trace so far, merged or not. Nothing is written."""
    if not (folder / _NODES).exists() and (folder / MERGED_FILE).exists():
        return TRAFFIC_FORMAT.read(folder / MERGED_FILE)
    if not (paths := _node_files(folder)):
        raise TopomapError(
            "nothing has been recorded here",
            hint="every rank needs the variables from `topomap trace --print-env`, and must reach MPI_Init",
            path=folder,
        )
    records = read_records(paths)
    try:
        return replace(assemble(records), launch_line=launch_line.read(folder / _NODES))
    except (ValueError, IndexError, OverflowError) as error:
        raise TopomapError(
            f"the node files of this trace are damaged ({error})",
            hint="copy them again from where they were written, or record the job again",
            path=folder,
        ) from error


def merge(path: StrPath) -> Traffic:
    """Writes the trace as one file. The node files go, unless a collector may still add to them."""
    folder = Path(path)
    if folder_kind(folder) != KIND:
        raise TopomapError("this is not a trace folder", hint="give the folder that `topomap trace -o` made", path=path)
    is_final = _is_settled(folder)
    traffic = read_folder(folder)
    if has_node_files(folder):
        traffic.save(folder / MERGED_FILE)
    if is_final:
        with writing(folder):
            _remove_nodes(folder)
    return traffic


def _node_files(folder: Path) -> list[Path]:
    return sorted((folder / _NODES).glob("[!.]*.node"))


def _is_settled(folder: Path) -> bool:
    nodes = [read_headers(path) for path in _node_files(folder)]
    if not nodes or not all(node.settled for node in nodes):
        return False
    return not len(missing_ranks(np.concatenate([node.processes for node in nodes])))


def _remove_nodes(folder: Path) -> None:
    """In one step as far as a reader can tell, since some of the node files would pass for a partial trace."""
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree((folder / _NODES).rename(folder / f".{_NODES}.{secrets.token_hex(4)}"), ignore_errors=True)
