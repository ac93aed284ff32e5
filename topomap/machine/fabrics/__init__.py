"""Reads a description of the network. A new format is one module and one line in `FORMATS`."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from topomap.base.errors import TopomapError
from topomap.base.files import StrPath
from topomap.base.text.file import InputFile
from topomap.machine.fabric import Fabric
from topomap.machine.fabrics import ibnetdiscover, latencies, links, slurm_conf, slurm_yaml, stored
from topomap.machine.probed import NETWORK_FILE


class FabricFormat(NamedTuple):
    recognises: Callable[[InputFile], bool]
    read: Callable[[InputFile], Fabric]


# The first to recognise a file reads it, so the formats without a signature come last.
FORMATS = {
    "a network probe's result": FabricFormat(stored.recognises, stored.read),
    "Slurm's topology.conf": FabricFormat(slurm_conf.recognises, slurm_conf.read),
    "Slurm's topology.yaml": FabricFormat(slurm_yaml.recognises, slurm_yaml.read),
    "the output of ibnetdiscover": FabricFormat(ibnetdiscover.recognises, ibnetdiscover.read),
    "a list of links a,b": FabricFormat(links.recognises, links.read),
    "a matrix of latencies with the hosts' names": FabricFormat(latencies.recognises, latencies.read),
}


def read_fabric(path: StrPath) -> Fabric:
    """Reads a file of any of the `FORMATS`, or a probe's folder. `topology.yaml:NAME` picks one of its topologies."""
    file = InputFile.of(path)
    stem, _, name = str(file).rpartition(":")
    if file.is_folder:
        file = InputFile(file.path / NETWORK_FILE)
    elif not file.has_content and InputFile(stem).has_content:
        return replace(slurm_yaml.read(InputFile(stem), name), source=str(file))
    format = _detect(file)
    if format is None:
        raise file.error("this does not describe a network", "give one of: " + "; ".join(FORMATS))
    return replace(format.read(file), source=str(file))


def _detect(file: InputFile) -> FabricFormat | None:
    return next((format for format in FORMATS.values() if format.recognises(file)), None)


def is_fabric(path: StrPath) -> bool:
    """Whether a file that is not traffic describes a network, rather than listing hosts."""
    try:
        return _detect(InputFile.of(path)) is not None
    except TopomapError:
        return False
