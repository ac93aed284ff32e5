"""Output that appears whole or not at all."""

import contextlib
import ctypes
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from topomap.base.errors import TopomapError

StrPath = str | os.PathLike[str]

_MARKER = ".topomap"
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


class _WriteError(TopomapError):
    def __init__(self, problem: str, path: Path) -> None:
        hint = "choose a writable place with free space; any earlier output is untouched"
        super().__init__(problem, hint=hint, path=path)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports the system's refusal to write below `path` as the user's problem that it is."""
    try:
        yield
    except OSError as error:
        raise _WriteError(f"cannot write here: {error.strerror or error}", path) from error


@contextlib.contextmanager
def atomic_file(path: StrPath) -> Iterator[Path]:
    """Yields a name to write to, and moves that file to `path`, or to where it links, if the block ends well."""
    target = Path(os.path.realpath(path))
    draft = _draft_beside(target)
    with writing(Path(path)):
        if Path(path).exists() and not target.is_file():
            raise TopomapError("this is a folder, a pipe or a device", hint="give the name of a file", path=path)
        try:
            yield draft
            _sync(draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_folder(path: StrPath, kind: str, *, force: bool = False) -> Iterator[Path]:
    """Yields an empty folder to fill, and puts it at `path` if the block ends well. See `check_replaceable`."""
    check_replaceable(path, kind, force=force)
    target = Path(path).resolve()
    draft = _draft_beside(target)
    with writing(Path(path)):
        try:
            draft.mkdir(parents=True)
            mark_folder(draft, kind)
            yield draft
            for file in draft.rglob("*"):
                _sync(file)
            check_replaceable(path, kind, force=force)
            _swap_in(draft, target)
        except _WriteError as error:  # it names a file in the draft, which the user never sees
            raise _WriteError(error.problem, Path(path)) from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def mark_folder(folder: Path, kind: str) -> None:
    """Records that topomap wrote this folder, and as what: "plan", "trace" or "probe"."""
    with atomic_file(folder / _MARKER) as draft:
        draft.write_text(kind + "\n")


def folder_kind(folder: Path) -> str | None:
    """What `mark_folder` recorded, or None for a folder that topomap did not write."""
    try:
        return (folder / _MARKER).read_text(errors="replace").strip()
    except OSError:
        return None


def check_replaceable(path: StrPath, kind: str, *, force: bool) -> None:
    """Passes if `path` is absent or empty, or holds topomap's own output of this kind and `force` is set."""
    target = Path(path)
    with writing(target):
        if not target.exists() or (target.is_dir() and not any(target.iterdir())):
            return
    if folder_kind(target) != kind:
        raise TopomapError(
            f"this exists and is not a {kind} that topomap wrote", hint="choose another name with -o", path=target
        )
    if not force:
        raise TopomapError(f"there is already a {kind} here", hint="pass --force to replace it", path=target)


def _draft_beside(target: Path) -> Path:
    """Even in characters of four bytes, the name stays within the 255 that a file system allows."""
    return target.parent / f".{target.name[:50]}.{secrets.token_hex(4)}.tmp"


def _sync(path: Path) -> None:
    """A network file system may report a full disk only now, and this must come before the rename."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _swap_in(draft: Path, target: Path) -> None:
    """Afterwards `draft` is gone or holds the old content."""
    if not target.exists():
        draft.rename(target)
        return
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    if exchange and exchange(_AT_FDCWD, bytes(draft), _AT_FDCWD, bytes(target), _RENAME_EXCHANGE) == 0:
        return
    # NFS and Lustre cannot exchange. A kill between these renames leaves the old folder whole under a hidden name.
    old = _draft_beside(target)
    target.rename(old)
    try:
        draft.rename(target)
    except OSError:
        old.rename(target)
        raise
    old.rename(draft)
