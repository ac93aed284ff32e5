"""OTF2 archives, as Score-P and EZTrace write them: an anchor file NAME.otf2, with NAME.def and NAME/ beside it."""

import contextlib
from pathlib import Path

from topomap.base.errors import quoted
from topomap.base.input_file import InputFile
from topomap.trace.readers.options import ReadOptions
from topomap.trace.traffic import Traffic

_END_OF_FILE = b"\x02\x01"
_COPY_AGAIN = "copy the whole archive: NAME.otf2, NAME.def and the folder NAME, from a job that ran to its end"


def _anchors(file: InputFile) -> list[Path]:
    return sorted(file.path.glob("*.otf2")) if file.is_folder else [file.path]


def recognises(file: InputFile) -> bool:
    return bool(_anchors(file)) if file.is_folder else file.has_content and file.path.suffix == ".otf2"


def _check_whole(anchor: Path) -> None:
    """The library reads past the end of a file that is cut short, and reports nothing."""
    folder = anchor.with_suffix("")
    for path in (anchor.with_suffix(".def"), *folder.glob("*.def"), *folder.glob("*.evt")):
        try:
            with path.open("rb") as stream:
                stream.seek(max(path.stat().st_size - len(_END_OF_FILE), 0))
                is_whole = stream.read() == _END_OF_FILE
        except OSError as error:
            raise InputFile(path).error(f"cannot read this: {error.strerror}", _COPY_AGAIN) from error
        if not is_whole:
            raise InputFile(path).error("this part of an OTF2 archive is cut short", _COPY_AGAIN)


def read(file: InputFile, options: ReadOptions) -> Traffic:
    anchors = _anchors(file)
    if len(anchors) != 1:
        raise file.error(f"this folder holds {len(anchors)} OTF2 archives", "name one archive's .otf2 file")
    if InputFile(anchors[0]).data[2:7] != b"OTF2\0":
        raise file.error(f"{quoted(anchors[0].name)} is not the anchor file of an OTF2 archive", _COPY_AGAIN)
    _check_whole(anchors[0])
    try:
        import _otf2
    except ImportError:
        raise file.error("reading OTF2 needs the `otf2` package", "install it with `pip install otf2`") from None
    from topomap.trace.readers.otf2.archive import Archive
    from topomap.trace.readers.otf2.tally import read_archive

    try:
        with contextlib.closing(Archive(anchors[0])) as archive:
            return read_archive(archive)
    except (_otf2.Error, ValueError, OverflowError) as error:
        raise file.error(f"cannot read this OTF2 archive: {error}", _COPY_AGAIN) from error
    except LookupError as error:
        raise file.error("an event names a rank or a communicator that is not defined", _COPY_AGAIN) from error
