"""topomap's own traffic files."""

from topomap.base.archive import stored_format
from topomap.base.input_file import InputFile
from topomap.trace.readers.options import ReadOptions
from topomap.trace.traffic import TRAFFIC_FORMAT, Traffic


def recognises(file: InputFile) -> bool:
    """Any stored value is taken, so that a plan given in place of traffic is refused by name."""
    return stored_format(file) is not None


def read(file: InputFile, options: ReadOptions) -> Traffic:
    return TRAFFIC_FORMAT.read(file)


def holds_traffic(file: InputFile) -> bool:
    return stored_format(file) == TRAFFIC_FORMAT.name
