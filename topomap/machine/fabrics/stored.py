"""The result of a network probe."""

from dataclasses import replace

from topomap.base.archive import stored_format
from topomap.base.errors import notice
from topomap.base.input_file import InputFile
from topomap.machine.fabric import Fabric
from topomap.machine.probed import NETWORK_PROBE_FORMAT


def recognises(file: InputFile) -> bool:
    """Any stored value is taken, so that one of another kind is refused by name."""
    return stored_format(file) is not None


def read(file: InputFile) -> Fabric:
    probe = NETWORK_PROBE_FORMAT.read(file)
    if probe.part.doubtful:
        notice(
            f"other work disturbed {probe.part.disturbed:.0%} of the samples in {file.path}, so its switches and rates "
            "are unsure; run `topomap probe network` again on idle hosts"
        )
    return replace(probe.fabric, overlap_ratio=probe.overlap_ratio)
