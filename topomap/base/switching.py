"""Replaces several files of a folder in one step, and touches nothing else in it.

Swapping the whole folder would take away the user's own files, and the working directory of any shell that is in it.
Nor can NFS and Lustre do that in one step. So for a moment each name is a link, and all of them lead through one more:

    NAME -> .topomap-switch/now/NAME        now -> old, and then now -> new

Whenever the process dies, the names give all of the old files or all of the new ones.
"""

import errno
import os
import shutil
from collections.abc import Collection
from pathlib import Path

SWITCH = ".topomap-switch"

_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


def switch(folder: Path, old_names: Collection[str], draft: Path) -> None:
    """Puts the files of `draft` in place of those named. The caller has the folder to itself, and has settled it."""
    work, new_names = folder / SWITCH, {file.name for file in draft.iterdir()}
    try:
        (work / "old").mkdir(parents=True)
        draft.rename(work / "new")
        for name in old_names:
            duplicate(folder / name, work / "old" / name)
        try:
            _link(work, "old", work / "now")
        except OSError as error:
            if error.errno not in _NO_LINKS:
                raise
            _switch_one_by_one(folder, old_names, work / "new")
            return
        for name in sorted({*old_names, *new_names}):
            _link(work, f"{SWITCH}/now/{name}", folder / name)
        _link(work, "new", work / "now")
    finally:
        settle(folder)


def settle(folder: Path) -> None:
    """Turns the links of a switch, finished or not, back into files. This needs no free space."""
    for link in filter(is_switch_link, list(folder.iterdir())):
        if link.exists():
            (folder / SWITCH / "now" / link.name).replace(link)
        else:
            link.unlink()
    shutil.rmtree(folder / SWITCH, ignore_errors=True)


def is_switch_link(path: Path) -> bool:
    return path.is_symlink() and path.readlink() == Path(SWITCH, "now", path.name)


def duplicate(file: Path, copy: Path) -> None:
    """A second name costs no space, but not every file system or owner allows one."""
    try:
        os.link(file, copy)
    except OSError:
        shutil.copy2(file, copy)
        sync(copy)


def sync(path: Path) -> None:
    """A network file system may report a full disk only now, and this must come before the rename."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _link(work: Path, target: str, link: Path) -> None:
    (work / "link").symlink_to(target)
    (work / "link").replace(link)


def _switch_one_by_one(folder: Path, old_names: Collection[str], new: Path) -> None:
    """For file systems without links, such as FAT and some SMB shares."""
    new_names = sorted(file.name for file in new.iterdir())
    for name in set(old_names) - set(new_names):
        (folder / name).unlink()
    for name in new_names:
        (new / name).replace(folder / name)
