"""The folder of results, which the probes of many hosts fill at once."""

import re
import socket
from pathlib import Path

from topomap.base.errors import TopomapError
from topomap.base.files import folder_kind, mark_folder, writing
from topomap.machine.probed import FOLDER_KIND


def claim_folder(folder: Path) -> None:
    """Makes the folder, or accepts one that is empty or holds probe results."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # Another host marks the folder before it writes any result, so this order of looking cannot be caught out.
        filled = any(not entry.name.endswith(".tmp") for entry in folder.iterdir())
    kind = folder_kind(folder)
    if kind is None and not filled:
        mark_folder(folder, FOLDER_KIND)
    elif kind != FOLDER_KIND:
        raise TopomapError(
            "this exists and is not a folder of probe results", hint="choose another name with -o", path=folder
        )


def host_file(folder: Path, suffix: str) -> Path:
    return folder / (re.sub(r"[^\w.-]", "_", socket.gethostname()) + suffix)
