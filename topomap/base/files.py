"""Output that appears whole or not at all, and never costs the user anything that topomap did not write.

Several files of a folder are replaced in one step. Swapping the whole folder would take away the user's own files, and
the working directory of any shell that is in it. Nor can NFS and Lustre do that in one step. So for a moment each name
is a link, and all of them lead through one more:

    NAME -> .topomap-switch/now/NAME        now -> old, and then now -> new

Whenever the process dies, the names give all of the old files or all of the new ones.
"""

import contextlib
import errno
import filecmp
import hashlib
import itertools
import json
import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

from topomap.base.errors import TopomapError, notice
from topomap.base.locks import LOCK_NAME, locked

StrPath = str | os.PathLike[str]

MARKER = ".topomap"

_CHECKSUMS = ".topomap-files"
_DRAFT_NAME = re.compile(r"\..*\.[0-9a-f]{8}\.tmp", re.DOTALL)
_EDITED = "may hold changes of yours"

_SWITCH = ".topomap-switch"

_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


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


def in_the_way(path: StrPath, what: str) -> TopomapError:
    """The refusal to replace something that is not `what`, such as "a report"."""
    hint = "move it away, or choose another name for the output"
    return TopomapError(f"this exists and is not {what} that topomap wrote", hint=hint, path=path)


@contextlib.contextmanager
def atomic_file(path: StrPath) -> Iterator[Path]:
    """Yields a name to write to, and moves that file to `path`, or to where it links, if the block ends well.

    The caller sees to it that a file which is there may go.
    """
    target = Path(os.path.realpath(path))
    draft = _draft_beside(target)
    with writing(Path(path)):
        if Path(path).exists() and not target.is_file():
            raise TopomapError("this is a folder, a pipe or a device", hint="give the name of a file", path=path)
        try:
            yield draft
            _sync(draft)
            # An empty or private file that the user made first says who may read the output.
            with contextlib.suppress(OSError):
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def write_sealed(path: StrPath, content: bytes, comment: bytes) -> None:
    """Writes a text that people may edit, and keeps an earlier one if they have.

    Its last line is a checksum of the rest, in the text's own kind of `comment`, such as `b"# %s"`.
    """
    with atomic_file(path) as draft:
        draft.write_bytes(_sealed(content, comment))
        if Path(path).exists() and Path(path).stat().st_size and not is_sealed(Path(path), comment):
            keep_copy(Path(path), _EDITED)


def is_sealed(file: Path, comment: bytes) -> bool:
    """Whether this is still what `write_sealed` wrote."""
    seal_bytes = len(_sealed(b"\n", comment)) - 1
    with file.open("rb") as stream:
        stream.seek(max(file.stat().st_size - seal_bytes, 0))
        if not stream.read().startswith(comment.partition(b"%s")[0] + b"topomap "):
            return False
    content = file.read_bytes()
    return _sealed(content[:-seal_bytes], comment) == content


def keep_copy(file: Path, reason: str) -> None:
    """Before `file` is replaced, keeps it as NAME.kept or NAME.kept-N and says so."""
    original = Path(os.path.realpath(file))
    names = (f"{file.name}.kept" + f"-{number}" * (number > 1) for number in itertools.count(1))
    for copy in map(file.with_name, names):
        if not os.path.lexists(copy):
            with atomic_file(copy) as draft:
                _duplicate(original, draft)
            break
        if not copy.is_symlink() and filecmp.cmp(original, copy, shallow=False):
            break
    notice(f"{file} {reason}, so it is kept as {copy.name}")


@contextlib.contextmanager
def atomic_folder(path: StrPath, kind: str, *, force: bool = False) -> Iterator[Path]:
    """Yields an empty folder to fill with files, and puts them at `path` if the block ends well.

    They replace the files that topomap wrote there before, if `check_replaceable` allows. All else stays.
    """
    check_replaceable(path, kind, force=force)
    target = Path(path).resolve()
    # A folder that exists may be a mount point, or the only place where the user may write.
    draft = _draft_beside(target / kind if target.exists() else target)
    with writing(Path(path)):
        try:
            draft.mkdir(parents=True)
            mark_folder(draft, kind)
            yield draft
            checksums = {file.name: _checksum(file.read_bytes()) for file in sorted(draft.iterdir())}
            (draft / _CHECKSUMS).write_text(json.dumps(checksums, indent=1) + "\n")
            for file in draft.iterdir():
                _sync(file)
            if not _moved_to_unused(draft, target):
                with locked(target, kind):
                    check_replaceable(path, kind, force=force)
                    _replace_own_files(Path(path), draft)
        except _WriteError as error:  # it names a file in the draft, which the user never sees
            raise _WriteError(error.problem, Path(path)) from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def text_or_empty(path: Path, errors: str = "replace") -> str:
    """The stripped text of a file in /proc, /sys or the like. Empty if it is absent or refuses to be read."""
    try:
        return path.read_text(errors=errors).strip()
    except OSError:
        return ""


def mark_folder(folder: Path, kind: str) -> None:
    """Records that topomap wrote this folder, and as what: "plan", "trace" or "probe"."""
    if folder_kind(folder) != kind:
        with atomic_file(folder / MARKER) as draft:
            draft.write_text(kind + "\n")


def folder_kind(folder: Path) -> str | None:
    """What `mark_folder` recorded, or None for a folder that topomap did not write."""
    return text_or_empty(folder / MARKER) or None


def is_vacant(folder: Path) -> bool:
    """Whether it holds nothing but what a topomap at work, or one that was killed, leaves about."""
    return all(
        entry.name == _SWITCH
        or LOCK_NAME.fullmatch(entry.name)
        or _DRAFT_NAME.fullmatch(entry.name)
        or (_is_switch_link(entry) and not entry.exists())
        for entry in folder.iterdir()
    )


def check_replaceable(path: StrPath, kind: str, *, force: bool) -> None:
    """Passes if `path` is absent or empty, or holds topomap's own output of this kind and `force` is set."""
    target = Path(path)
    with writing(target):
        if not target.exists() or (target.is_dir() and is_vacant(target)):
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


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _sealed(content: bytes, comment: bytes) -> bytes:
    content += b"" if content.endswith(b"\n") else b"\n"
    return content + comment % f"topomap checksum {_checksum(content)}".encode() + b"\n"


def _moved_to_unused(draft: Path, target: Path) -> bool:
    """Another process may make the folder at any moment."""
    if target.exists():
        return False
    try:
        draft.rename(target)
    except OSError:
        if target.exists():
            return False
        raise
    return True


def _replace_own_files(folder: Path, draft: Path) -> None:
    _settle(folder)
    written = _written_to(folder) if folder_kind(folder) else {}
    own = [file for file in folder.iterdir() if file.name in written and file.is_file() and not file.is_symlink()]
    for new in draft.iterdir():
        if os.path.lexists(folder / new.name) and folder / new.name not in own:
            raise in_the_way(folder / new.name, "a file")
    for file in sorted(own):
        content, new = file.read_bytes(), draft / file.name
        is_intact = written[file.name] in (None, _checksum(content))
        if not is_intact and not (new.exists() and new.read_bytes() == content):
            keep_copy(file, _EDITED)
    _switch(folder, [file.name for file in own], draft)


def _written_to(folder: Path) -> dict[str, str | None]:
    """Each file's checksum as topomap wrote it, or None for a file that nobody edits."""
    try:
        listed = msgspec.json.decode((folder / _CHECKSUMS).read_bytes(), type=dict[str, str | None])
    except (FileNotFoundError, UnicodeError, msgspec.MsgspecError):
        listed = _files_of_unlisted_plan(folder)
    return listed | {MARKER: None, _CHECKSUMS: None}


def _files_of_unlisted_plan(folder: Path) -> dict[str, str | None]:
    """The first release kept no list. Its script names the launcher's files, and any text may have been edited."""
    script, record = (
        file.read_text(errors="replace") if file.is_file() else ""
        for file in (folder / "launch.sh", folder / "launch.json")
    )
    texts = re.findall(r"/(rankfile|hostfile|machinefile|hosts|MPICH_RANK_ORDER)\b", script)
    if "topomap-exec" in script:
        texts.append("launch.sh")
    elif '"launcher":"openmpi' in record.replace(" ", ""):
        texts.append("rankfile")
    return dict.fromkeys(("plan.npz", "launch.json", "ranks.bin")) | dict.fromkeys(texts, "unknown")


def _switch(folder: Path, old_names: Collection[str], draft: Path) -> None:
    """Puts the files of `draft` in place of those named. The caller has the folder to itself, and has settled it."""
    work, new_names = folder / _SWITCH, {file.name for file in draft.iterdir()}
    try:
        (work / "old").mkdir(parents=True)
        draft.rename(work / "new")
        for name in old_names:
            _duplicate(folder / name, work / "old" / name)
        try:
            _link(work, "old", work / "now")
        except OSError as error:
            if error.errno not in _NO_LINKS:
                raise
            _switch_one_by_one(folder, old_names, work / "new")
            return
        for name in sorted({*old_names, *new_names}):
            _link(work, f"{_SWITCH}/now/{name}", folder / name)
        _link(work, "new", work / "now")
    finally:
        _settle(folder)


def _settle(folder: Path) -> None:
    """Turns the links of a switch, finished or not, back into files. This needs no free space."""
    for link in filter(_is_switch_link, list(folder.iterdir())):
        if link.exists():
            (folder / _SWITCH / "now" / link.name).replace(link)
        else:
            link.unlink()
    shutil.rmtree(folder / _SWITCH, ignore_errors=True)


def _is_switch_link(path: Path) -> bool:
    return path.is_symlink() and path.readlink() == Path(_SWITCH, "now", path.name)


def _duplicate(file: Path, copy: Path) -> None:
    """A second name costs no space, but not every file system or owner allows one."""
    try:
        os.link(file, copy)
    except OSError:
        shutil.copy2(file, copy)
        _sync(copy)


def _sync(path: Path) -> None:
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
