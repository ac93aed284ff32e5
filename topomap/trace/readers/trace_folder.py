"""The folder that `topomap trace` writes, merged or not."""

from pathlib import Path

from topomap.base.files import folder_kind
from topomap.base.input_file import InputFile
from topomap.trace.readers.options import ReadOptions
from topomap.trace.recording import folder
from topomap.trace.traffic import Traffic


def recognises(file: InputFile) -> bool:
    """By content too, because `cp DIR/* COPY` leaves the hidden marker behind."""
    path = Path(file)
    return file.is_folder and (
        folder_kind(path) == folder.KIND or (path / folder.MERGED_FILE).exists() or folder.has_node_files(path)
    )


def read(file: InputFile, options: ReadOptions) -> Traffic:
    return folder.read_folder(Path(file))
